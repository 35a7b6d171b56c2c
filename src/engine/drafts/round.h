#pragma once

#include <functional>

#include "engine/drafts/tree.h"
#include "engine/schedule.h"

namespace noria {

// The trees of all jobs that draft for one pass. Their nodes compete for its rows.
struct Round {
  struct Member {
    Schedule::Share* share;
    DraftTree tree;
  };

  struct Place {
    size_t member = 0;
    size_t node = 0;
    float reach = 0;
  };

  // The best that the pass can do with the trees as they are.
  struct Choice {
    size_t drafts = 0;
    double tokens_per_s = 0;
  };

  // Sorts the places from `first` on, and keeps `count` of them.
  static void keep_likeliest(std::vector<Place>& places, size_t first, size_t count);

  // The tokens of all members.
  size_t context() const;

  // The drafts that would fit, the likeliest first.
  std::vector<Place> ranked() const;

  // For a pass that follows `spent` seconds of drafting.
  Choice best_choice(double spent) const;

  // Hands the likeliest drafts to the schedule.
  void choose(size_t drafts);

  std::vector<Member> members;
  size_t answers = 0;  // The tokens that the pass gives without drafts.
  size_t vocabulary = 0;
  size_t most_drafts = 0;
  size_t most_drafts_each = 0;
  double least_share = 0;   // Of a plain pass, that any drafts are taken to cost.
  bool fills_rows = false;  // Whatever they cost.
  std::function<double(size_t drafts)> pass_seconds;
};

}  // namespace noria
