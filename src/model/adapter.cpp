#include "model/adapter.h"

#include "base/fail.h"

namespace noria {
namespace {

// Calls visit(place in B, place in `up`) for each of `count` values.
template <class Visit>
void for_each_place(const Module& module, size_t count, const Visit& visit) {
  const size_t rank = count / module.outputs;
  const size_t head = module.woven_head;
  for (size_t stored = 0; stored < module.outputs; ++stored) {
    const size_t output =
        head == 0 ? stored : round_down(stored, head) + stored % head / 2 + stored % 2 * (head / 2);
    for (size_t i = 0; i < rank; ++i) visit(output * rank + i, i * module.outputs + stored);
  }
}

}  // namespace

std::string Module::name() const { return concat(layers, layer, ".", path); }

bool Module::matches(const std::string& target) const {
  return concat(".", name()).ends_with(concat(".", target));
}

std::vector<float> Module::up_of(const std::vector<float>& b) const {
  std::vector<float> up(b.size());
  for_each_place(*this, b.size(), [&](size_t in_b, size_t in_up) { up[in_up] = b[in_b]; });
  return up;
}

std::vector<float> Module::b_of(const std::vector<float>& up) const {
  std::vector<float> b(up.size());
  for_each_place(*this, up.size(), [&](size_t in_b, size_t in_up) { b[in_b] = up[in_up]; });
  return b;
}

std::string tensor_name(const std::string& module, Adapter::Factor factor) {
  return "base_model.model." + module + (factor == Adapter::Factor::a ? ".lora_A.weight" : ".lora_B.weight");
}

}  // namespace noria
