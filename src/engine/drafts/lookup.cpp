#include "engine/drafts/lookup.h"

#include <algorithm>

namespace noria {
namespace {

constexpr std::array<size_t, 7> shortest{1, 2, 3, 4, 6, 9, 16};
constexpr std::array<float, 7> first_guesses{0.12F, 0.25F, 0.4F, 0.5F, 0.62F, 0.75F, 0.88F};
constexpr float other_guess = 0.07F;
constexpr size_t most_matches = 3;
constexpr float least_reach = 0.02F;

// Bounds the time for a text that repeats itself endlessly.
constexpr size_t most_occurrences = 512;

struct Match {
  size_t next = 0;  // The position after it.
  size_t length = 0;
};

// The longest for each token that follows one, and of equals the latest.
std::vector<Match> find_matches(std::span<const Token> tokens) {
  std::vector<Match> matches;
  auto found = tokens.rbegin();
  for (size_t tried = 0; tried < most_occurrences; ++tried) {
    found = std::find(found + 1, tokens.rend(), tokens.back());
    if (found == tokens.rend()) break;
    const auto next = static_cast<size_t>(tokens.rend() - found);
    const auto end = found + static_cast<ptrdiff_t>(std::min(next, shortest.back()));
    const Match match{next, static_cast<size_t>(std::mismatch(found, end, tokens.rbegin()).first - found)};
    const auto agrees = [&](Match other) { return tokens[other.next] == tokens[next]; };
    if (const auto rival = std::find_if(matches.begin(), matches.end(), agrees); rival != matches.end()) {
      if (rival->length >= match.length) continue;
      matches.erase(rival);
    }
    matches.insert(std::find_if(matches.begin(), matches.end(),
                                [&](Match other) { return other.length < match.length; }),
                   match);
    if (matches.size() > most_matches) matches.pop_back();
  }
  return matches;
}

}  // namespace

Lookup::Lookup() {
  for (size_t i = 0; i < rates_.size(); ++i)
    rates_.at(i) = HitRate(i < lengths ? first_guesses.at(i) : other_guess);
}

void Lookup::grow(DraftTree& tree, std::span<const Token> tokens, size_t most_depth) const {
  bool is_best = true;
  for (const auto [next, length] : find_matches(tokens)) {
    std::optional<size_t> node = 0;
    for (size_t depth = 0; depth < most_depth && node && tree.nodes()[*node].reach > least_reach; ++depth) {
      const auto* longer = std::upper_bound(shortest.begin(), shortest.end(), length + depth);
      const size_t kind =
          static_cast<size_t>(longer - shortest.begin()) - 1 + (is_best || depth > 0 ? 0 : lengths);
      // Past the end, what was drafted is the text to copy.
      node = tree.add(*node, tokens[next + depth % (tokens.size() - next)], rates_.at(kind).value());
      if (node) tree.nodes()[*node].lookup_kind = kind;
    }
    is_best = false;
  }
}

void Lookup::learn(const DraftTree& tree) {
  tree.follow([&](size_t parent, Token token) {
    for (const DraftTree::Node& node : tree.nodes()) {
      if (node.lookup_kind && node.parent == parent)
        rates_.at(*node.lookup_kind).observe(node.token == token);
    }
  });
}

}  // namespace noria
