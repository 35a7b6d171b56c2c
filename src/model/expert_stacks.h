#pragma once

#include <map>

#include "checkpoint/tensors.h"
#include "model/adapter.h"

namespace noria {

// PEFT adapts all of a layer's experts at once where transformers keeps them in one parameter. Such an A is
// [experts, rank, inputs] and its B is [outputs, rank, experts], each stored as a matrix.
class ExpertStacks {
 public:
  // The parameter that holds an expert's module, and where in it that lies.
  struct Place {
    std::string experts;  // Their path within the layer.
    std::string parameter;
    size_t expert = 0;
    size_t outputs = 0;
    size_t first_output = 0;

    static std::optional<Place> of(const Module& module);
  };

  // `owner` is the adapter's name for the experts. Returns nothing if it has no stack of this shape.
  decltype(Adapter::Part::values) reader(const Module& module, const Place& place, const std::string& owner,
                                         size_t rank, const Tensors& tensors);

  // Removes the tensors of the stacks that had a part for each expert.
  void take_used(Tensors& tensors) const;

  // What reading takes beside the results.
  size_t working_bytes() const { return 4 * largest_ * sizeof(float); }

 private:
  struct Stack {
    size_t experts = 0;
    size_t asked = 0;
    std::shared_ptr<std::vector<float>> b = std::make_shared<std::vector<float>>();  // Only while it is read.
  };

  std::map<std::string, Stack> stacks_;
  size_t largest_ = 0;
};

}  // namespace noria
