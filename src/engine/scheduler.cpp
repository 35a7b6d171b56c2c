#include "engine/scheduler.h"

#include <algorithm>

namespace noria {

void Scheduler::remove(const Job& job) {
  if (std::erase(running_, &job) > 0) return;
  const auto place = std::find(waiting_.begin(), waiting_.end(), &job);
  if (place != waiting_.end()) waiting_.erase(place);
}

size_t Scheduler::held_bytes() const {
  size_t bytes = 0;
  for (const Job* job : running_) bytes += budget_.request_bytes(job->tokens.size());
  return bytes;
}

size_t Scheduler::promised_bytes() const {
  size_t bytes = 0;
  for (const Job* job : running_) bytes += budget_.request_bytes(job->most_tokens);
  return bytes;
}

void Scheduler::admit() {
  size_t promised = promised_bytes();
  while (!waiting_.empty()) {
    promised += budget_.request_bytes(waiting_.front()->most_tokens);
    const bool fits = promised <= budget_.request_room() && running_.size() < budget_.pass_rows(promised);
    if (!fits && !running_.empty()) return;
    running_.push_back(waiting_.front());
    waiting_.pop_front();
  }
}

Schedule Scheduler::next() {
  admit();
  Schedule schedule;
  schedule.held_bytes = held_bytes();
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
