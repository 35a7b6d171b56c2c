#pragma once

#include <deque>
#include <vector>

#include "engine/job.h"
#include "memory/budget.h"

namespace noria {

// The work of one pass.
struct Schedule {
  struct Share {
    Job* job;
    size_t rows;
  };

  std::vector<Share> shares;
  size_t rows = 0;
  size_t prompt_rows = 0;
  size_t prompt_left = 0;
  size_t held_bytes = 0;  // By all running jobs, once this pass has run.
};

// Chooses the rows of each pass. Jobs start in the order given, once the budget has room for them. When
// they outgrow it, the newest gives up its KV and waits. Computing that again gives the same bits, and the
// oldest always fits, so no job fails or starves.
class Scheduler {
 public:
  // A `most_rows` of 0 leaves the size of a pass to the budget.
  Scheduler(const Budget& budget, size_t most_rows) : budget_(budget), most_rows_(most_rows) {}

  void add(Job& job) { waiting_.push_back(&job); }
  void remove(const Job& job);

  Schedule next();

  // Suspends jobs until the running ones hold at most `room`, and returns what they do hold.
  size_t shrink_to(size_t room);

 private:
  void admit();

  const Budget& budget_;
  size_t most_rows_;
  std::deque<Job*> waiting_;
  std::vector<Job*> running_;
};

}  // namespace noria
