#include "model/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace noria {
namespace {

constexpr float least_total = 1e-20F;

// Leaves the best `count` of the indices, in order.
void keep_best(std::vector<size_t>& indices, size_t count, const std::vector<float>& merits) {
  const auto better = [&](size_t a, size_t b) {
    return merits[a] > merits[b] || (merits[a] == merits[b] && a < b);
  };
  std::partial_sort(indices.begin(), indices.begin() + static_cast<ptrdiff_t>(count), indices.end(), better);
  indices.resize(count);
}

std::vector<size_t> range(size_t first, size_t count) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

// NaN has no order. It reaches the logits through the weights, and is reported there.
float ordered(float merit) { return std::isnan(merit) ? INFINITY : merit; }

}  // namespace

std::vector<Routing::Choice> Routing::choose(std::span<const float> logits,
                                             std::span<const float> bias) const {
  const float largest = *std::max_element(logits.begin(), logits.end());
  const auto score_of = [&](size_t expert) { return score(logits[expert], largest); };
  // Logits rank as their scores do, and never round to a tie.
  std::vector<float> merits(logits.size());
  for (size_t i = 0; i < merits.size(); ++i)
    merits[i] = ordered(bias.empty() ? logits[i] : score_of(i) + bias[i]);

  const size_t group_size = logits.size() / groups;
  std::vector<float> group_merits(groups);
  for (size_t group = 0; group < groups && kept_groups < groups; ++group) {
    std::vector<size_t> members = range(group * group_size, group_size);
    keep_best(members, ranked_by, merits);
    for (const size_t expert : members) group_merits[group] = ordered(group_merits[group] + merits[expert]);
  }
  std::vector<size_t> kept = range(0, groups);
  keep_best(kept, kept_groups, group_merits);
  std::vector<size_t> experts;
  for (const size_t group : kept) {
    for (size_t i = 0; i < group_size; ++i) experts.push_back(group * group_size + i);
  }
  keep_best(experts, chosen, merits);

  const std::vector<size_t> terms = divisor_terms(experts, logits.size());
  float total = terms.empty() ? 1 : least_total;
  for (const size_t expert : terms) total += score_of(expert);
  std::vector<Choice> choices;
  choices.reserve(chosen);
  for (const size_t expert : experts) choices.push_back({expert, score_of(expert) / total * scale});
  return choices;
}

std::vector<size_t> Routing::divisor_terms(std::vector<size_t> experts, size_t count) const {
  return normalised ? std::move(experts) : range(0, scoring == Scoring::softmax ? count : 0);
}

void Routing::differentiate(std::span<const float> logits, std::span<const Choice> choices,
                            std::span<const float> weight_gradients, std::span<float> gradients) const {
  const float largest = *std::max_element(logits.begin(), logits.end());
  const auto log_slope = [&](size_t expert) {
    return scoring == Scoring::softmax ? 1 : sigmoid(-logits[expert]);
  };
  std::vector<size_t> experts;
  float through_total = 0;
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto [expert, weight] = choices[i];
    gradients[expert] += weight_gradients[i] * weight * log_slope(expert);
    through_total += weight_gradients[i] * weight;
    experts.push_back(expert);
  }
  const std::vector<size_t> terms = divisor_terms(std::move(experts), logits.size());
  float total = least_total;
  for (const size_t expert : terms) total += score(logits[expert], largest);
  for (const size_t expert : terms)
    gradients[expert] -= through_total * score(logits[expert], largest) / total * log_slope(expert);
}

}  // namespace noria
