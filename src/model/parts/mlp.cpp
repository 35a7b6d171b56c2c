#include "model/parts/mlp.h"

namespace noria {
namespace {

constexpr size_t most_experts = 4096;
constexpr size_t most_chosen = 32;

Mlp make_mlp(Builder& builder, const std::string& prefix, size_t inner, bool bias, bool routed = false) {
  const Names& names = builder.names;
  const size_t hidden = builder.model.hidden;
  const auto linear = [&](const std::string& name, size_t outputs, size_t inputs) {
    return builder.linear(prefix + name, outputs, inputs, bias, Catalogue::Role::ordinary, routed);
  };
  const bool fused = !names.gate_up.empty();
  Mlp mlp{{fused ? linear(names.gate_up, 2 * inner, hidden) : linear(names.gate, inner, hidden)}, {}};
  if (!fused && !names.up.empty()) mlp.input.push_back(linear(names.up, inner, hidden));
  mlp.output = {linear(names.down, hidden, inner)};
  return mlp;
}

std::vector<Mlp> stacked_experts(Builder& builder, const std::string& prefix, const ExpertsPlan& plan) {
  Catalogue& catalogue = builder.catalogue;
  const size_t hidden = builder.model.hidden;
  const std::array<std::string, 2> names{prefix + "gate_up_proj", prefix + "down_proj"};
  const std::array<size_t, 2> outputs{2 * plan.inner, hidden};
  const std::array<size_t, 2> inputs{hidden, plan.inner};
  // The two are never both square, so their shapes tell the layout.
  Layout layout = Layout::output_major;
  for (size_t i = 0; i < 2; ++i) {
    const StoredTensor* stored = catalogue.stock.find(names[i]);
    if (stored != nullptr && inputs[i] != outputs[i] &&
        stored->shape == Shape{plan.count, inputs[i], outputs[i]})
      layout = Layout::input_major;
  }
  std::array<std::vector<Weight>, 2> matrices;
  std::array<Weight, 2> biases;
  for (size_t i = 0; i < 2; ++i) {
    matrices[i] = catalogue.stack(names[i], plan.count, outputs[i], inputs[i], layout);
    if (plan.biases) biases[i] = catalogue.rows(names[i] + "_bias", plan.count, outputs[i]);
  }
  std::vector<Mlp> experts;
  for (size_t expert = 0; expert < plan.count; ++expert) {
    const auto linear = [&](size_t i) {
      Linear result = builder.add_matrix(std::move(matrices[i][expert]), true);
      if (plan.biases) result.bias = builder.add_vector({outputs[i], biases[i].row_range(expert, 1)});
      if (plan.interleaved && i == 0) result.interleaved = {1, 1};
      return result;
    };
    experts.push_back({{linear(0)}, {linear(1)}});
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
        builder.linear(prefix + "shared_expert_gate", 1, hidden, false, Catalogue::Role::precise));
  if (plan.choice_bias) {
    experts.choice_bias = builder.vector(prefix + names.router + ".e_score_correction_bias", {plan.count});
    builder.model.vectors.back().on_host = true;
  }
  if (plan.shared_inner > 0)
    builder.layer().mlp = make_mlp(builder, prefix + names.shared, plan.shared_inner, false);

  if (plan.interleaved || builder.catalogue.has(prefix + "experts.gate_up_proj")) {
    experts.routed = stacked_experts(builder, prefix + "experts.", plan);
  } else {
    for (size_t expert = 0; expert < plan.count; ++expert)
      experts.routed.push_back(
          make_mlp(builder, concat(prefix, "experts.", expert, "."), plan.inner, plan.biases, true));
  }
  builder.layer().experts = std::move(experts);
}

}  // namespace noria
