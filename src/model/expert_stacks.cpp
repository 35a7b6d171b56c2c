#include "model/expert_stacks.h"

#include <array>

#include "base/fail.h"
#include "model/peft_adapter.h"

namespace noria {

std::optional<ExpertStacks::Place> ExpertStacks::Place::of(const Module& module) {
  if (!module.is_expert) return std::nullopt;
  const size_t last_dot = module.path.rfind('.');
  const size_t dot = module.path.rfind('.', last_dot - 1);
  const std::string name = module.path.substr(last_dot + 1);
  const bool is_down = name == "down_proj" || name == "w2";
  const bool is_half = !is_down && name != "gate_up_proj";
  return Place{module.path.substr(0, dot), is_down ? "down_proj" : "gate_up_proj",
               std::stoul(module.path.substr(dot + 1)), is_half ? 2 * module.outputs : module.outputs,
               name == "up_proj" || name == "w3" ? module.outputs : 0};
}

decltype(Adapter::Part::values) ExpertStacks::reader(const Module& module, const Place& place,
                                                     const std::string& owner, size_t rank,
                                                     const Tensors& tensors) {
  using Factor = Adapter::Factor;
  // Each parameter wraps the module once more, so only their shapes tell the two apart.
  const std::array names{owner, owner + ".base_layer"};
  const auto size_of = [&](const std::string& name, Factor factor, size_t axis) {
    const auto found = tensors.find(tensor_name(name, factor));
    return found != tensors.end() && found->second.shape.size() == 2 ? found->second.shape[axis] : 0;
  };
  for (const std::string& name : names) {
    if (size_of(name, Factor::a, 1) != module.inputs || size_of(name, Factor::b, 0) != place.outputs)
      continue;
    // Early versions of PEFT transposed some families' stacks. The other stack is not square, and would show
    // it.
    if (module.inputs == place.outputs && size_of(names[1], Factor::a, 1) == 0)
      fail("the adapter's ", owner, ".", place.parameter,
           " is square and alone, so its orientation cannot be told");
    const size_t experts = size_of(name, Factor::a, 0) / rank;
    if (place.expert >= experts) fail("the adapter's ", owner, " has fewer experts than this model");
    Stack& stack = stacks_[name];
    stack.experts = experts;
    stack.asked = place.expert + 1;
    largest_ = std::max(largest_, place.outputs * rank * experts);
    const bool is_last = stack.asked == experts && place.first_output + module.outputs == place.outputs;
    return [=, outputs = module.outputs, whole = stack.b,
            read_a = float_reader(tensor_name(name, Factor::a), tensors, experts * rank, module.inputs,
                                  place.expert, experts),
            read_b = float_reader(tensor_name(name, Factor::b), tensors, place.outputs, rank * experts)](
               Factor factor) {
      if (factor == Factor::a) return read_a();
      if (whole->empty()) *whole = read_b();
      std::vector<float> own(outputs * rank);
      for (size_t i = 0; i < own.size(); ++i)
        own[i] = (*whole)[(place.first_output * rank + i) * experts + place.expert];
      if (is_last) *whole = std::vector<float>();
      return own;
    };
  }
  return {};
}

void ExpertStacks::take_used(Tensors& tensors) const {
  for (const auto& [name, stack] : stacks_) {
    for (const auto factor : {Adapter::Factor::a, Adapter::Factor::b}) {
      if (stack.asked == stack.experts) tensors.erase(tensor_name(name, factor));
    }
  }
}

}  // namespace noria
