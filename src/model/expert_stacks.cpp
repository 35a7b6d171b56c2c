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
    const std::pair sizes(size_of(name, Factor::a, 1), size_of(name, Factor::b, 0));
    if (sizes != std::pair(module.inputs, place.outputs) && sizes != std::pair(place.outputs, module.inputs))
      continue;
    // PEFT takes some families' outputs for their inputs. If a stack is square, the other has more outputs.
    const std::string& other = names[name == owner ? 1 : 0];
    const bool is_square = module.inputs == place.outputs;
    if (is_square && size_of(other, Factor::a, 1) == 0)
      fail("the adapter's ", owner, ".", place.parameter,
           " is square and alone, so its orientation cannot be told");
    const bool is_turned = is_square ? size_of(other, Factor::a, 1) > size_of(other, Factor::b, 0)
                                     : sizes.first != module.inputs;
    const size_t experts = size_of(name, Factor::a, 0) / rank;
    if (place.expert >= experts) fail("the adapter's ", owner, " has fewer experts than this model");
    Stack& stack = stacks_[name];
    stack.experts = experts;
    stack.asked = place.expert + 1;
    largest_ = std::max(largest_, sizes.second * rank * experts);
    const bool is_last = stack.asked == experts && place.first_output + module.outputs == place.outputs;
    return [=, inputs = module.inputs, outputs = module.outputs, whole = stack.b,
            read_a = float_reader(tensor_name(name, Factor::a), tensors, experts * rank, sizes.first,
                                  place.expert, experts),
            read_b = float_reader(tensor_name(name, Factor::b), tensors, sizes.second, rank * experts)](
               Factor factor) {
      const bool is_down = factor == Factor::a;
      const bool from_a = is_down != is_turned;
      if (!from_a && whole->empty()) *whole = read_b();
      const std::vector<float> a = from_a ? read_a() : std::vector<float>();
      const size_t count = is_down ? inputs : outputs;
      std::vector<float> own(count * rank);
      for (size_t i = 0; i < own.size(); ++i) {
        const size_t feature = is_down ? i % count : place.first_output + i / rank;
        const size_t inner = is_down ? i / count : i % rank;
        own[i] = from_a ? a[inner * sizes.first + feature]
                        : (*whole)[(feature * rank + inner) * experts + place.expert];
      }
      if (is_last && !from_a) *whole = std::vector<float>();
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
