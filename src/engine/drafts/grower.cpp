#include "engine/drafts/grower.h"

#include <algorithm>
#include <cmath>

#include "engine/likeliest.h"

namespace noria {
namespace {

constexpr size_t most_width = 8;
constexpr size_t most_children = 4;
constexpr float least_reach = 0.004F;

// Each node that is expanded adds about this many rows to the real pass.
constexpr double rows_for_a_node = 1.3;

// What a draft model does not list is less likely than a lookup took it to be.
constexpr float doubt = 0.2F;

// The largest logits of one row, which arrive in windows.
class Guesses {
 public:
  Guesses() = default;
  Guesses(const Guesses&) = delete;
  Guesses& operator=(const Guesses&) = delete;

  void add(size_t first_token, std::span<const float> logits) { likeliest_.offer(first_token, logits); }

  std::span<Alternative> tokens() {
    const auto is_finite = [](Alternative one) { return std::isfinite(one.logprob); };
    return {places_.begin(), std::partition(places_.begin(), places_.end(), is_finite)};
  }

 private:
  std::array<Alternative, 32> places_{};
  Likeliest likeliest_{places_};
};

}  // namespace

Grower::Grower(Round& round, Drafter& drafter, const Work& step, const Costs& costs,
               std::vector<KvCache*> sequences)
    : round_(round),
      drafter_(drafter),
      step_(step),
      costs_(costs),
      sequences_(std::move(sequences)),
      expanded_(sequences_.size()) {
  for (KvCache*& sequence : sequences_) {
    if (sequence->is_recurrent()) sequence = &copies_.emplace_back(*sequence);
  }
}

double Grower::grow() {
  double spent = 0;
  for (Places places = worth_a_pass(spent); !places.empty(); places = worth_a_pass(spent))
    spent += expand(places);
  return spent;
}

double Grower::step_seconds(size_t rows) const {
  return costs_.step_seconds(step_, rows) * drafter_.step_correction.at(rows);
}

// Here a place's `reach` is the tokens that expanding it would add.
Grower::Places Grower::frontier() const {
  Places places;
  for (size_t member = 0; member < round_.members.size(); ++member) {
    if (expanded_[member] >= round_.most_drafts_each) continue;
    const DraftTree& tree = round_.members[member].tree;
    const std::vector<DraftTree::Node>& nodes = tree.nodes();
    const bool is_chain = round_.members[member].share->job->cache.is_recurrent();
    std::vector<float> unforeseen(nodes.size(),
                                  is_chain ? drafter_.agreement.narrow() : drafter_.agreement.wide());
    for (const DraftTree::Node& node : std::span(nodes).subspan(1)) unforeseen[node.parent] -= node.chance;
    const size_t first = places.size();
    for (size_t i = 0; i < nodes.size(); ++i) {
      const bool is_next =
          i == 0 || (nodes[nodes[i].parent].scores &&
                     (copies_.empty() || nodes[nodes[i].parent].row + 1 == expanded_[member]));
      const float gain = nodes[i].reach * std::max(unforeseen[i], round_.fills_rows ? 0.5F : 0);
      if (!nodes[i].scores && is_next && tree.can_grow(i) && gain > 0) places.push_back({member, i, gain});
    }
    Round::keep_likeliest(places, first, copies_.empty() ? round_.most_drafts_each - expanded_[member] : 1);
  }
  Round::keep_likeliest(places, 0,
                        std::min(most_width * round_.members.size(), drafter_.model().workspace.rows));
  return places;
}

Grower::Places Grower::worth_a_pass(double spent) const {
  Places places = frontier();
  const bool is_first = expanded_.front() == 0;
  if (is_first && places.empty()) return {};
  if (is_first) {  // All or none, so that no member's sequence lags.
    double gain = 0;
    for (const Round::Place& place : places) gain += place.reach;
    places.clear();
    for (size_t member = 0; member < round_.members.size(); ++member)
      places.push_back({member, 0, static_cast<float>(gain / static_cast<double>(round_.members.size()))});
  }
  if (round_.fills_rows) {
    places.resize(is_first ? places.size() : std::min(places.size(), 2 * round_.members.size()));
    return places;
  }

  const Round::Choice choice = round_.best_choice(spent);
  const double row_seconds =
      (round_.pass_seconds(choice.drafts + most_width) - round_.pass_seconds(choice.drafts)) / most_width;
  // In a full pass, a new draft takes another's place.
  const double row_tokens =
      std::max(choice.tokens_per_s * row_seconds,
               choice.drafts == round_.most_drafts ? double{round_.ranked().back().reach} : 0);
  size_t best_count = 0;
  double best_profit = 0;
  double gain = 0;
  for (size_t count = 1; count <= places.size(); ++count) {
    gain += places[count - 1].reach - rows_for_a_node * std::max(row_tokens, 0.0);
    const double profit = gain - choice.tokens_per_s * step_seconds(count);
    if (profit > best_profit && (!is_first || count == places.size()))
      std::tie(best_count, best_profit) = std::pair(count, profit);
  }
  places.resize(best_count);
  return places;
}

double Grower::expand(Places places) {
  LoadedModel& model = drafter_.model();
  const size_t vocabulary = model.blueprint.model.vocabulary;
  std::stable_sort(places.begin(), places.end(),
                   [](const Round::Place& a, const Round::Place& b) { return a.member < b.member; });
  if (!copies_.empty()) rows_.clear();
  const size_t done = rows_.size();
  std::vector<size_t> last_rows;
  for (const auto& [member, index, gain] : places) {
    std::vector<DraftTree::Node>& nodes = round_.members[member].tree.nodes();
    KvCache& sequence = *sequences_[member];
    const std::vector<Token>& tokens = round_.members[member].share->job->tokens;
    if (index == 0) {
      append_chain(rows_, sequence, tokens, vocabulary);
    } else {
      const auto parent = copies_.empty() ? std::optional(nodes[nodes[index].parent].row) : std::nullopt;
      rows_.push_back({std::min(static_cast<size_t>(nodes[index].token), vocabulary - 1),
                       tokens.size() - 1 + nodes[index].depth, &sequence, parent});
    }
    rows_.back().wants_logits = true;
    last_rows.push_back(rows_.size() - 1);
    nodes[index].row = copies_.empty() ? rows_.size() - 1 : expanded_[member];
    ++expanded_[member];
  }

  const double start = now();
  const RowLayout layout(rows_, done);
  std::vector<Guesses> likeliest(places.size());
  const auto sink = [&](size_t first_token, Matrix logits) {
    const size_t count = std::min(logits.columns, minus_or_zero(round_.vocabulary, first_token));
    for (size_t row = 0; row < logits.rows; ++row) likeliest[row].add(first_token, {logits.row(row), count});
  };
  model.decoder.forward(layout, model.workspace, sink, drafter_.fidelity());
  for (size_t i = 0; i < places.size(); ++i) {
    if (!copies_.empty()) layout.commit(last_rows[i]);
    add_children(places[i], likeliest[i].tokens());
  }
  for (Round::Member& member : round_.members) member.tree.update_reach();

  const size_t rows = layout.rows().size();
  if (!costs_.learns()) return step_seconds(rows);
  const double seconds = now() - start;
  drafter_.step_correction.observe(rows, seconds / costs_.step_seconds(step_, rows));
  return seconds;
}

void Grower::add_children(const Round::Place& place, std::span<Alternative> likeliest) {
  DraftTree& tree = round_.members[place.member].tree;
  const Job& job = *round_.members[place.member].share->job;
  job.sampler().score(likeliest, job.tokens, job.tokens.size() + tree.nodes()[place.node].depth);
  DraftTree::Scores scores;
  scores.fill({-1, likeliest.empty() ? 0 : -INFINITY});
  std::copy_n(likeliest.begin(), std::min(likeliest.size(), scores.size()), scores.begin());
  tree.nodes()[place.node].scores = scores;

  for (DraftTree::Node& node : tree.nodes()) {
    if (node.lookup_kind && node.parent == place.node && node.token != scores.front().token)
      node.chance *= doubt;
  }
  const Agreement::Chances chances = drafter_.agreement.chances(scores);
  for (size_t i = 0; i < std::min(likeliest.size(), most_children); ++i) {
    if (round_.fills_rows || tree.nodes()[place.node].reach * chances.at(i) > least_reach)
      tree.add(place.node, scores.at(i).token, chances.at(i));
  }
}

}  // namespace noria
