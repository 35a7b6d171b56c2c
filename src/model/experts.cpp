// Routes a layer's rows, reads only the experts that they chose, and adds up the answers in a fixed order.

#include <algorithm>
#include <cmath>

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
  const Matrix logits = pass.backend.fetch(pass.project(experts.router, input, pass.workspace.wide));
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
    const float gate = logits.columns > count ? 1 / (1 + std::exp(-logits.row(row)[count])) : 1;
    if (has_shared) assignment.answers.push_back({static_cast<uint32_t>(results + row), gate});
  }
  return assignment;
}

template <class Visit>
void for_each_matrix(const Mlp& mlp, const Visit& visit) {
  for (const Linear& linear : mlp.input) visit(linear.matrix);
  for (const Linear& linear : mlp.output) visit(linear.matrix);
}

// Starts all reads at once. Returns the chosen experts, those that are in memory first.
std::vector<size_t> announce(TileQueue& queue, const Experts& experts, const Assignment& assignment) {
  std::vector<size_t> chosen;
  for (size_t expert = 0; expert < experts.routed.size(); ++expert) {
    if (!assignment.inputs[expert].empty()) chosen.push_back(expert);
  }
  // A pass that wants most experts says nothing of which will be wanted next.
  const bool sweeps = chosen.size() > std::max(experts.routing.chosen, experts.routed.size() / 2);
  const auto claim = sweeps ? Homes::Claim::free_homes_only : Homes::Claim::evict;
  std::stable_partition(chosen.begin(), chosen.end(), [&](size_t expert) {
    bool held = true;
    for_each_matrix(experts.routed[expert],
                    [&](WeightId matrix) { held = queue.hold(matrix, claim) && held; });
    return held;
  });
  for (const size_t expert : chosen)
    for_each_matrix(experts.routed[expert], [&](WeightId matrix) { queue.announce(matrix, claim); });
  return chosen;
}

}  // namespace

void consult(Pass& pass, const Experts& experts, const std::optional<Mlp>& shared) {
  const Matrix input = pass.active(pass.workspace.normed, pass.model.hidden);
  const Matrix output = pass.active(pass.workspace.branch, pass.model.hidden);
  Assignment assignment = assign(pass, experts, input, shared.has_value());
  const std::vector<size_t> order = announce(pass.store.experts(), experts, assignment);

  const Matrix results = pass.workspace.results;
  if (shared) pass.mlp(*shared, input, results.row_range(input.rows * experts.routing.chosen, input.rows));
  for (const size_t expert : order) {
    std::vector<Pick>& picks = assignment.inputs[expert];
    const bool in_place = picks.size() == 1 && picks.front().factor == 1;
    const Matrix own = in_place ? input.row_range(picks.front().row, 1) : output.row_range(0, picks.size());
    if (!in_place) pass.backend.mix_rows(input, std::move(picks), own);
    pass.mlp(experts.routed[expert], own, results.row_range(assignment.first_result[expert], own.rows));
  }
  pass.backend.mix_rows(results, std::move(assignment.answers), output);
}

}  // namespace noria
