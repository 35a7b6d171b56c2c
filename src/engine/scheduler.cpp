#include "engine/scheduler.h"

#include <algorithm>

namespace noria {

void Scheduler::remove(const Job& job) {
  if (std::erase(running_, &job) > 0) return;
  const auto place = std::find(waiting_.begin(), waiting_.end(), &job);
  if (place != waiting_.end()) waiting_.erase(place);
}

size_t Scheduler::shrink_to(size_t room) {
  const auto held_by = [&](const Job* job) {
    return budget_.request_bytes(job->tokens.size(), job->unprocessed()) + job->score_bytes;
  };
  size_t held = 0;
  for (const Job* job : running_) held += held_by(job);
  for (; held > room; running_.pop_back()) {
    held -= held_by(running_.back());
    running_.back()->release_memory();
    waiting_.push_front(running_.back());
  }
  return held;
}

void Scheduler::admit() {
  // Room to grow, so that a job is seldom suspended soon after it starts.
  constexpr size_t headroom_tokens = 256;
  const auto expected_bytes = [&](const Job* job) {
    return budget_.request_bytes(std::min(job->most_tokens, job->tokens.size() + headroom_tokens)) +
           job->score_bytes;
  };
  size_t expected = 0;
  for (const Job* job : running_) expected += expected_bytes(job);
  while (!waiting_.empty()) {
    expected += expected_bytes(waiting_.front());
    const bool fits = expected <= budget_.request_room() && running_.size() < budget_.pass_rows(expected);
    if (!fits && !running_.empty()) return;
    running_.push_back(waiting_.front());
    waiting_.pop_front();
  }
}

Schedule Scheduler::next() {
  admit();
  Schedule schedule;
  schedule.held_bytes = shrink_to(budget_.request_room());
  size_t room = budget_.pass_rows(schedule.held_bytes);
  if (most_rows_ > 0) room = std::min(room, most_rows_);

  // Answers under way go first, so that a long prompt does not stall them.
  for (const bool prompts : {false, true}) {
    for (Job* job : running_) {
      if (job->in_prompt() != prompts) continue;
      const size_t rows = std::min(job->unprocessed(), room - schedule.rows);
      if (rows > 0) schedule.shares.push_back({job, rows});
      schedule.rows += rows;
      if (!prompts) continue;
      schedule.prompt_rows += rows;
      schedule.prompt_left += job->unprocessed() - rows;
    }
  }
  return schedule;
}

}  // namespace noria
