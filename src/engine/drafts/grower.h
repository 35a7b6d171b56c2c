#pragma once

#include <deque>

#include "engine/drafts/drafter.h"

namespace noria {

// Grows a round's trees with a drafter's passes. Each takes the likeliest nodes that have no scores yet, for
// as long as the tokens that they promise would take longer to get in the next round.
class Grower {
 public:
  Grower(Round& round, Drafter& drafter, const Work& step, const Costs& costs,
         std::vector<KvCache*> sequences);

  // Returns the seconds that its passes took, which are 0 if none was worth it.
  double grow();

 private:
  using Places = std::vector<Round::Place>;

  double step_seconds(size_t rows) const;
  Places frontier() const;
  Places worth_a_pass(double spent) const;
  double expand(Places places);
  void add_children(const Round::Place& place, std::span<Alternative> likeliest);

  Round& round_;
  Drafter& drafter_;
  Work step_;
  const Costs& costs_;
  std::vector<KvCache*> sequences_;
  std::deque<KvCache> copies_;    // A recurrent sequence commits each pass, so that is done on a copy.
  std::vector<size_t> expanded_;  // For each member.
  std::vector<Row> rows_;         // Of all passes that are not committed.
};

}  // namespace noria
