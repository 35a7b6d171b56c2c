#pragma once

#include "model/builder.h"

namespace noria {

// Gives the current layer a dense MLP. It is gated unless the names have no `up`.
void add_mlp(Builder& builder, size_t inner, bool bias = false);

// Routed experts as a family wants them. They start with the config's counts, and a plain softmax.
struct ExpertsPlan {
  ExpertsPlan(const Builder& builder, const std::string& inner_key);

  size_t count = 0;
  size_t inner = 0;
  Routing routing;
  size_t shared_inner = 0;  // 0 for no shared expert.
  bool gates_shared = false;
  bool choice_bias = false;
  bool biases = false;       // On the router and on each expert.
  bool interleaved = false;  // A stacked tensor's gates and factors alternate.
};

// Accepts a tensor for each expert, or all experts stacked in either layout.
void add_experts(Builder& builder, const ExpertsPlan& plan);

}  // namespace noria
