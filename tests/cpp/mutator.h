#pragma once

#include <random>

#include "sample_files.h"

namespace noria::testing {

// Damages things in ways that often pass a parser's first checks. It does the same for a seed everywhere.
class Mutator {
 public:
  explicit Mutator(uint64_t seed) : generator_(seed) {}

  size_t below(size_t end) { return generator_() % end; }

  template <class List>
  const auto& pick(const List& list) {
    return list[below(list.size())];
  }

  // Members of the `donor` may be grafted on.
  Json damaged(Json document, const Json& donor = Json::object());
  SampleTensors damaged(SampleTensors tensors);
  Image damaged(Image image);

 private:
  uint64_t number_near(uint64_t number);
  Json value_near(const Json& value);
  Json& node_in(Json& document);

  std::mt19937_64 generator_;
};

}  // namespace noria::testing
