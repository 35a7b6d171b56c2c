// Routes a layer's rows, reads only the experts that they chose, and adds up the answers in a fixed order.

#include <algorithm>

#include "model/pass.h"

namespace noria {
namespace {

// Which rows go to which expert. Each answer has its own row of results, so experts may run in any order.
struct Assignment {
  std::vector<std::vector<Pick>> inputs;  // For each expert.
  std::vector<size_t> first_result;       // For each expert.
  std::vector<Pick> answers;              // For each row: its experts' results, then the shared one's.
};

Assignment assign(Pass& pass, const Experts& experts, Matrix input, bool has_shared) {
  const Routing& routing = experts.routing;
  const size_t count = experts.routed.size();
  const Matrix projected = pass.project(experts.router, input, pass.workspace.wide);
  pass.note_routing(experts, projected);
  const Matrix logits = pass.backend.fetch(projected);
  std::vector<Routing::Choice> choices;
  Assignment assignment{std::vector<std::vector<Pick>>(count), {}, {}};
  for (uint32_t row = 0; row < input.rows; ++row) {
    for (const auto choice :
         routing.choose({logits.row(row), count}, pass.vectors.on_host(experts.choice_bias))) {
      assignment.inputs[choice.expert].push_back({row, routing.weighs_input ? choice.weight : 1});
      choices.push_back(choice);
    }
  }
  size_t results = 0;
  for (const auto& picks : assignment.inputs) {
    assignment.first_result.push_back(results);
    results += picks.size();
  }
  std::vector<size_t> next = assignment.first_result;
  for (size_t row = 0; row < input.rows; ++row) {
    for (const auto choice : std::span(choices).subspan(row * routing.chosen, routing.chosen))
      assignment.answers.push_back(
          {static_cast<uint32_t>(next[choice.expert]++), routing.weighs_input ? 1 : choice.weight});
    const float gate = logits.columns > count ? sigmoid(logits.row(row)[count]) : 1;
    if (has_shared) assignment.answers.push_back({static_cast<uint32_t>(results + row), gate});
  }
  return assignment;
}

template <class Visit>
void for_each_matrix(const Mlp& mlp, const Visit& visit) {
  for (const Linear& linear : mlp.input) visit(linear.matrix);
  for (const Linear& linear : mlp.output) visit(linear.matrix);
}

bool hold(TileQueue& queue, const Mlp& expert, Homes::Claim claim) {
  bool held = true;
  for_each_matrix(expert, [&](WeightId matrix) { held = queue.hold(matrix, claim) && held; });
  return held;
}

// Starts all reads at once. Returns the chosen experts, with those that are in memory first if that is
// allowed.
std::vector<size_t> announce(Pass& pass, const Experts& experts, const Assignment& assignment) {
  TileQueue& queue = pass.store.experts();
  std::vector<size_t> chosen;
  for (size_t expert = 0; expert < experts.routed.size(); ++expert) {
    if (!assignment.inputs[expert].empty()) chosen.push_back(expert);
  }
  // A pass that wants most experts says nothing of which will be wanted next.
  const bool sweeps = chosen.size() > std::max(experts.routing.chosen, experts.routed.size() / 2);
  const auto claim = sweeps && !pass.keeps_order ? Homes::Claim::free_homes_only : Homes::Claim::evict;
  std::stable_partition(chosen.begin(), chosen.end(), [&](size_t expert) {
    return hold(queue, experts.routed[expert], claim) || pass.keeps_order;
  });
  for (const size_t expert : chosen)
    for_each_matrix(experts.routed[expert], [&](WeightId matrix) { queue.announce(matrix, claim); });
  return chosen;
}

// The disk would rest while the next layer attends. So that layer's router is asked early, about the first
// row as it is now, and the likeliest experts that the cache lacks are read meanwhile.
void guess_ahead(Pass& pass, const Layer& next) {
  constexpr size_t most_rows = 4;
  constexpr size_t most_guesses = 2;
  if (pass.keeps_order || pass.rows > most_rows || !next.experts || !next.mlp_norm) return;
  const Experts& experts = *next.experts;
  TileQueue& queue = pass.store.experts();
  size_t bytes = 0;
  for_each_matrix(experts.routed.front(),
                  [&](WeightId matrix) { bytes += pass.model.matrices.experts[matrix].bytes(); });
  if (!queue.can_guess(bytes)) return;
  const Linear& router = experts.router.front();
  auto tile = pass.store.dense().peek(pass.tiles_of(router).front());
  if (!tile || pass.tiles_of(router).size() > 1) return;

  const auto first_row = [&](Matrix matrix) { return matrix.row_range(0, 1); };
  const Matrix input = first_row(pass.workspace.branch);
  const Matrix logits = first_row(pass.active(pass.workspace.wide, experts.routed.size()));
  pass.norm(*next.mlp_norm, first_row(pass.workspace.residual), input);
  const Operand packed = pass.backend.pack(input, tile->view, pass.workspace.operand);
  pass.backend.multiply(packed, std::move(*tile), logits);
  if (router.bias) pass.backend.add(logits, pass.vectors[router.bias]);
  auto likely = experts.routing.choose({pass.backend.fetch(logits).address, logits.columns},
                                       pass.vectors.on_host(experts.choice_bias));
  likely.resize(divide_up(3 * likely.size(), 4));  // The last are too often wrong.
  size_t guesses = 0;
  for (const auto choice : likely) {
    const Mlp& expert = experts.routed[choice.expert];
    if (hold(queue, expert, Homes::Claim::evict)) continue;
    if (guesses++ == most_guesses || !queue.can_guess(bytes)) return;
    for_each_matrix(expert, [&](WeightId matrix) { queue.guess(matrix); });
  }
}

}  // namespace

void consult(Pass& pass, const Experts& experts, size_t layer) {
  const std::optional<Mlp>& shared = pass.model.layers[layer].mlp;
  const Matrix input = pass.active(pass.workspace.normed, pass.model.hidden);
  const Matrix output = pass.active(pass.workspace.branch, pass.model.hidden);
  Assignment assignment = assign(pass, experts, input, shared.has_value());
  const std::vector<size_t> order = announce(pass, experts, assignment);
  if (layer + 1 < pass.model.layers.size()) guess_ahead(pass, pass.model.layers[layer + 1]);

  const bool weighs_input = experts.routing.weighs_input;
  const Matrix results = pass.workspace.results;
  if (shared) pass.mlp(*shared, input, results.row_range(input.rows * experts.routing.chosen, input.rows));
  for (const size_t expert : order) {
    std::vector<Pick>& picks = assignment.inputs[expert];
    const bool in_place = !pass.keeps_order && picks.size() == 1 && picks.front().factor == 1;
    const Matrix own = in_place ? input.row_range(picks.front().row, 1) : output.row_range(0, picks.size());
    if (!in_place)
      weighs_input ? pass.weigh_rows(input, std::move(picks), own, expert)
                   : pass.mix_rows(input, std::move(picks), own);
    pass.mlp(experts.routed[expert], own, results.row_range(assignment.first_result[expert], own.rows));
  }
  pass.weigh_rows(results, std::move(assignment.answers), output, std::nullopt);
}

}  // namespace noria
