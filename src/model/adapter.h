#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/layer.h"

namespace noria {

// A linear map of a layer, as adapters know it.
struct Module {
  std::string layers;  // What transformers puts before the layer's number.
  size_t layer = 0;
  std::string path;  // Within the layer, such as "self_attn.q_proj".
  size_t inputs = 0;
  size_t outputs = 0;
  bool is_router = false;
  bool is_expert = false;
  bool is_transposed = false;  // In transformers.

  // If not 0, the outputs are heads of this size, and the stored ones take the two halves of each in turn.
  size_t woven_head = 0;

  std::string name() const;

  // Whether PEFT would take it for an entry of `target_modules`.
  bool matches(const std::string& target) const;

  // PEFT's B is [outputs, rank], and `up` is [rank, stored outputs].
  std::vector<float> up_of(const std::vector<float>& b) const;
  std::vector<float> b_of(const std::vector<float>& up) const;
};

// Where a model's low-rank matrices come from.
class Adapter {
 public:
  // PEFT's two matrices: A is [rank, inputs].
  enum class Factor { a, b };

  struct Part {
    size_t rank = 0;
    float scale = 1;
    std::function<std::vector<float>(Factor)> values;
  };

  static constexpr size_t largest_rank = 1024;

  Adapter() = default;
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;
  virtual ~Adapter() = default;

  // Called once for each module, in order.
  virtual std::optional<Part> part_for(const Module& module) = 0;

  // Called after the last. Fails unless the adapter suits the model.
  virtual void check_complete() = 0;
};

// The name of a factor's tensor in PEFT's files.
std::string tensor_name(const std::string& module, Adapter::Factor factor);

}  // namespace noria
