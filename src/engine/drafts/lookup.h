#pragma once

#include "engine/drafts/hit_rate.h"
#include "engine/drafts/tree.h"

namespace noria {

// Drafts what followed the last tokens where they occurred before. It learns how often that is right from
// every answer, whether or not a pass checked the drafts.
class Lookup {
 public:
  Lookup();

  void grow(DraftTree& tree, std::span<const Token> tokens, size_t most_depth) const;
  void learn(const DraftTree& tree);

 private:
  static constexpr size_t lengths = 7;

  // By the length of the match: for the best one, then for the others.
  std::array<HitRate, 2 * lengths> rates_;
};

}  // namespace noria
