#include "engine/drafts/round.h"

#include <algorithm>

namespace noria {
namespace {

// The prediction of a pass's time is rough, and a row that was thought free seldom is.
constexpr double caution = 1.2;
constexpr double least_row_share = 0.002;

}  // namespace

void Round::keep_likeliest(std::vector<Place>& places, size_t first, size_t count) {
  std::stable_sort(places.begin() + static_cast<ptrdiff_t>(first), places.end(),
                   [](const Round::Place& a, const Round::Place& b) { return a.reach > b.reach; });
  places.resize(std::min(places.size(), first + count));
}

size_t Round::context() const {
  size_t tokens = 0;
  for (const Member& member : members) tokens += member.share->job->tokens.size();
  return tokens;
}

std::vector<Round::Place> Round::ranked() const {
  std::vector<Place> places;
  for (size_t member = 0; member < members.size(); ++member) {
    const size_t first = places.size();
    const std::vector<DraftTree::Node>& nodes = members[member].tree.nodes();
    for (size_t node = 1; node < nodes.size(); ++node) {
      if (nodes[node].reach > 0) places.push_back({member, node, nodes[node].reach});
    }
    keep_likeliest(places, first, most_drafts_each);
  }
  keep_likeliest(places, 0, most_drafts);
  return places;
}

Round::Choice Round::best_choice(double spent) const {
  const std::vector<Place> places = ranked();
  const double plain = pass_seconds(0);
  auto tokens = static_cast<double>(answers);
  Choice best{0, tokens / (spent + plain)};
  double added = least_share * plain;
  for (size_t count = 1; count <= places.size(); ++count) {
    tokens += places[count - 1].reach;
    added = std::max(added + least_row_share * plain, caution * (pass_seconds(count) - plain));
    const double rate = tokens / (spent + plain + added);
    if (rate > best.tokens_per_s || fills_rows) best = {count, rate};
  }
  return best;
}

void Round::choose(size_t drafts) {
  if (drafts == 0) return;
  const std::vector<Place> places = ranked();
  for (const Place& place : std::span(places).first(drafts))
    members[place.member].tree.nodes()[place.node].is_chosen = true;
  for (Member& member : members) member.share->drafts = member.tree.chosen();
}

}  // namespace noria
