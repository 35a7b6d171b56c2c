#include "model/parts/mlp.h"

namespace noria {
namespace {

constexpr size_t most_experts = 4096;
constexpr size_t most_chosen = 32;

Mlp make_mlp(Builder& builder, const std::string& prefix, size_t inner, bool bias, bool routed = false,
             const std::string& suffix = "") {
  const Names& names = builder.names;
  const size_t hidden = builder.model.hidden;
  const auto linear = [&](const std::string& name, size_t outputs, size_t inputs) {
    return builder.linear(prefix + name + suffix, outputs, inputs, bias, Catalogue::Role::ordinary, routed);
  };
  const bool fused = !names.gate_up.empty();
  Mlp mlp{{fused ? linear(names.gate_up, 2 * inner, hidden) : linear(names.gate, inner, hidden)}, {}};
  if (!fused && !names.up.empty()) mlp.input.push_back(linear(names.up, inner, hidden));
  mlp.output = {linear(names.down, hidden, inner)};
  return mlp;
}

// One matrix of every expert.
struct Stack {
  std::string name;
  size_t outputs = 0;
  size_t inputs = 0;
  std::vector<Weight> matrices{};
  Weight biases{};
};

std::vector<Mlp> stacked_experts(Builder& builder, const std::string& prefix, const ExpertsPlan& plan) {
  Catalogue& catalogue = builder.catalogue;
  const size_t hidden = builder.model.hidden;
  const auto tensor = [&](const std::string& name) { return prefix + builder.names("experts." + name); };
  const bool fused = !builder.is_gguf() || catalogue.has(tensor("gate_up_proj"));
  std::vector<Stack> stacks{{"gate_up_proj", 2 * plan.inner, hidden}};
  if (!fused) stacks = {{"gate_proj", plan.inner, hidden}, {"up_proj", plan.inner, hidden}};
  stacks.push_back({"down_proj", hidden, plan.inner});
  // The two are never both square, so their shapes tell the layout. A GGUF has only one.
  Layout layout = Layout::output_major;
  for (const Stack& stack : stacks) {
    const StoredTensor* stored = catalogue.stock.find(tensor(stack.name));
    if (stored != nullptr && !builder.is_gguf() && stack.inputs != stack.outputs &&
        stored->shape == Shape{plan.count, stack.inputs, stack.outputs})
      layout = Layout::input_major;
  }
  for (Stack& stack : stacks) {
    stack.matrices = catalogue.stack(tensor(stack.name), plan.count, stack.outputs, stack.inputs, layout);
    if (plan.biases) stack.biases = catalogue.rows(tensor(stack.name + "_bias"), plan.count, stack.outputs);
  }
  std::vector<Mlp> experts(plan.count);
  for (size_t expert = 0; expert < plan.count; ++expert) {
    for (Stack& stack : stacks) {
      Linear linear = builder.add_matrix(std::move(stack.matrices[expert]), true);
      linear.low_rank = builder.low_rank(concat(prefix, "experts.", expert, ".", stack.name), stack.outputs,
                                         stack.inputs, false, true);
      if (plan.biases) linear.bias = builder.add_vector({stack.outputs, stack.biases.row_range(expert, 1)});
      (&stack == &stacks.back() ? experts[expert].output : experts[expert].input)
          .push_back(std::move(linear));
    }
    if (plan.interleaved && !builder.is_gguf()) experts[expert].input.front().interleaved = {1, 1};
  }
  return experts;
}

}  // namespace

void add_mlp(Builder& builder, size_t inner, bool bias) {
  builder.layer().mlp = make_mlp(builder, builder.in_layer(builder.names.mlp), inner, bias);
}

ExpertsPlan::ExpertsPlan(const Builder& builder, const std::string& inner_key)
    : inner(builder.width(inner_key)) {
  std::string key = "num_experts";
  for (const char* other : {"num_local_experts", "n_routed_experts"})
    key = builder.config.has(other) ? other : key;
  count = builder.config.count(key, {}, most_experts);
  routing.chosen = builder.config.count("num_experts_per_tok", {}, std::min(count, most_chosen));
}

void add_experts(Builder& builder, const ExpertsPlan& plan) {
  const Names& names = builder.names;
  const std::string prefix = builder.in_layer(names.mlp);
  const size_t hidden = builder.model.hidden;
  Experts experts{
      plan.routing,
      {builder.linear(prefix + names.router, plan.count, hidden, plan.biases, Catalogue::Role::precise)},
      {},
      {}};
  if (plan.gates_shared)
    experts.router.push_back(
        builder.linear(prefix + names("shared_expert_gate"), 1, hidden, false, Catalogue::Role::precise));
  if (plan.choice_bias) {
    experts.choice_bias = builder.vector(prefix + names("gate.e_score_correction_bias"), {plan.count});
    builder.model.vectors.back().on_host = true;
  }
  if (plan.shared_inner > 0)
    builder.layer().mlp =
        make_mlp(builder, prefix + names.shared, plan.shared_inner, false, false, names.shared_suffix);

  if (plan.interleaved || builder.is_gguf() || builder.catalogue.has(prefix + "experts.gate_up_proj")) {
    experts.routed = stacked_experts(builder, prefix, plan);
  } else {
    for (size_t expert = 0; expert < plan.count; ++expert)
      experts.routed.push_back(
          make_mlp(builder, concat(prefix, "experts.", expert, "."), plan.inner, plan.biases, true));
  }
  builder.layer().experts = std::move(experts);
}

}  // namespace noria
