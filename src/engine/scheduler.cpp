#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "memory/page_stream.h"

namespace noria {
namespace {

// Room to grow, so that a job is seldom suspended soon after it starts.
constexpr size_t headroom_tokens = 256;

// A job waits for another to compute their common prefix if that saves this many rows.
constexpr size_t worth_waiting_for = 16;
constexpr size_t most_passed_over = 1024;

bool is_paused(const Job* job) { return job->paused; }

}  // namespace

void Scheduler::remove(Job& job) noexcept {
  if (&job == next_in_line_) next_in_line_ = nullptr;
  if (std::erase(running_, &job) == 0) {
    if (const auto place = std::find(waiting_.begin(), waiting_.end(), &job); place != waiting_.end())
      waiting_.erase(place);
  } else if (job.error.empty()) {
    try {
      prefixes_.keep(job.tokens, job.cache);
    } catch (const std::bad_alloc&) {
      prefixes_.clear();
    }
  }
  job.release_memory();
}

bool Scheduler::outgrows_memory(const Job& job) const {
  return budget_.request_bytes(job.tokens.size(), job.unprocessed()) > budget_.page_room();
}

bool Scheduler::reads_spilled() const {
  return std::any_of(running_.begin(), running_.end(), [](const Job* job) { return streams_pages(*job); });
}

size_t Scheduler::held_bytes() const {
  size_t held = pages_.bytes() + prefixes_.record_bytes();
  if (next_in_line_ != nullptr) held += next_in_line_->cache.list_bytes();
  if (reads_spilled()) held += PageStream::windows * budget_.window_bytes();
  for (const Job* job : running_)
    held += budget_.needs().request_bytes + job->score_bytes + job->cache.list_bytes() +
            (job->restores ? job->cache.restored_bytes() : 0);
  return held;
}

size_t Scheduler::expected_growth(const Job& job) const {
  const size_t tokens = std::min(job.most_tokens, job.tokens.size() + headroom_tokens);
  const size_t rows = tokens - job.cache.length();
  // Pages that leave a window make room for later ones.
  return std::min(job.cache.growth(rows), budget_.request_bytes(tokens, rows));
}

// Returns false if it should wait for more.
bool Scheduler::find_prefix(Job& job) {
  PrefixSearch search(std::span(job.tokens).first(job.reuse_limit()));
  Job* leader = nullptr;
  size_t promised = 0;
  for (Job* other : running_) {
    const size_t common = std::min(search.consider(other->tokens, other->cache), other->prompt_tokens);
    if (common > other->cache.length() && common > promised)
      std::tie(leader, promised) = std::pair(other, common);
  }
  search = prefixes_.search(search);
  if (promised >= search.reusable() + worth_waiting_for) {
    leader->mark(promised);
    return false;
  }
  search.share_with(job.cache);
  job.restores = job.cache.has_spilled() && !outgrows_memory(job);
  // It may be able to share what another reads back.
  if (job.restores &&
      std::any_of(running_.begin(), running_.end(), [](const Job* other) { return other->restores; }))
    return false;
  if (search.longest_common() >= search.reusable() + worth_waiting_for) job.mark(search.longest_common());
  return true;
}

void Scheduler::admit() {
  // A long job counts for half of the room, since it can spill the rest.
  size_t growth = 0;
  size_t spillable = 0;
  const auto count = [&](const Job& job) {
    growth += is_long(job) ? budget_.page_room() / 2 : expected_growth(job);
    spillable += is_long(job) ? job.cache.share_of_pages() : 0;
  };
  if (waiting_.empty()) return;
  for (const Job* job : running_) count(*job);
  for (size_t place = 0, passed_over = 0; place < waiting_.size() && passed_over < most_passed_over;) {
    Job& job = *waiting_[place];
    if (running_.size() >= std::min(most_rows_, budget_.pass_rows(0))) return;
    if (job.paused || !find_prefix(job)) {
      job.release_memory();
      ++place;
      passed_over += job.paused ? 0 : 1;
      continue;
    }
    if (next_in_line_ != nullptr && next_in_line_ != &job) next_in_line_->release_memory();
    next_in_line_ = &job;
    count(job);
    const auto fits = [&] {
      const size_t expected = minus_or_zero(held_bytes() + growth, spillable) +
                              budget_.needs().request_bytes + job.score_bytes +
                              (job.restores ? job.cache.restored_bytes() : 0);
      return expected <= budget_.page_room() && running_.size() < budget_.pass_rows(expected);
    };
    while (!running_.empty() && !fits()) {
      if (!prefixes_.drop_oldest()) return;
    }
    next_in_line_ = nullptr;
    reused_tokens_ += job.cache.length();
    job.took_shortcut = job.cache.length() > 0;
    running_.push_back(&job);
    waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(place));
  }
}

bool Scheduler::is_stalled() const {
  return std::all_of(running_.begin(), running_.end(), is_paused) &&
         !std::all_of(waiting_.begin(), waiting_.end(), is_paused);
}

Schedule Scheduler::share_rows(size_t room, size_t prompt_rows) const {
  Schedule schedule;
  schedule.held_bytes = held_bytes();
  schedule.reads_spilled = reads_spilled();
  // Answers under way go first, so that a long prompt does not stall them.
  for (const bool prompts : {false, true}) {
    if (prompts && schedule.rows > 0) room = std::min(room, schedule.rows + prompt_rows);
    for (Job* job : running_) {
      if (job->in_prompt() != prompts) continue;
      size_t rows = std::min(job->unprocessed(), room - schedule.rows);
      if (prompts && is_long(*job)) rows = std::min(rows, budget_.spilling_rows());
      if (rows > 0) {
        const Schedule::Share& share =
            schedule.shares.emplace_back(Schedule::Share{job, rows, job->marks_within(rows)});
        const size_t lists = KvCache::list_bytes(pages_.layers(), job->cache.length() + rows, false);
        schedule.held_bytes += job->cache.growth(rows, share.marks.size()) + share.marks.size() * lists +
                               minus_or_zero(lists, job->cache.list_bytes());
      }
      schedule.rows += rows;
      if (!prompts) continue;
      schedule.prompt_rows += rows;
      schedule.prompt_left += job->unprocessed() - rows;
    }
  }
  return schedule;
}

Schedule Scheduler::next(size_t prompt_rows) {
  admit();
  if (is_stalled()) {
    while (suspend_newest()) {
    }
    admit();
  }
  prefixes_.trim(budget_.idle_page_room());
  size_t most_rows = most_rows_;
  while (true) {
    Schedule schedule = share_rows(std::min(most_rows, budget_.pass_rows(0)), prompt_rows);
    const size_t fitting = budget_.pass_rows(std::min(schedule.held_bytes, budget_.page_room()));
    if (fitting < schedule.rows) schedule = share_rows(fitting, prompt_rows);
    const size_t extra_rows = minus_or_zero(round_up(schedule.rows, Budget::row_step), Budget::row_step);
    const size_t limit = minus_or_zero(budget_.request_room(), extra_rows * budget_.needs().row_bytes);
    const size_t excess = minus_or_zero(schedule.held_bytes, std::min(limit, budget_.page_room()));
    if (excess == 0) return schedule;
    // A long job's marks share most of its pages, and would cost the most to compute again.
    const bool has_long =
        std::any_of(running_.begin(), running_.end(), [&](const Job* job) { return is_long(*job); });
    if (has_long && (prefixes_.drop_older() || spill(excess, false) || spill_idle())) continue;
    if (has_long && schedule.prompt_rows > AttentionShape::page_slots) {
      most_rows = schedule.rows - schedule.prompt_rows / 2;
      continue;
    }
    if (drop_idle() || (running_.size() > 1 && suspend_newest())) continue;

    // One job is left, and nothing else holds memory.
    if (!schedule.shares.empty() && !schedule.shares.front().marks.empty()) {
      schedule.shares.front().job->marks.clear();
    } else if (!spill(excess, true)) {
      if (schedule.held_bytes <= limit || schedule.rows <= 1) return schedule;
      most_rows = schedule.rows / 2;
    }
  }
}

size_t Scheduler::shrink_to(size_t room) {
  while (held_bytes() > room) {
    // The last answer's KV is likely to be wanted next, and is far cheaper to read than to compute.
    if (running_.empty() && spill_idle()) continue;
    if (!drop_idle() && !spill(held_bytes() - room, false) && !suspend_newest()) break;
  }
  return held_bytes();
}

bool Scheduler::drop_idle() {
  if (prefixes_.drop_oldest()) return true;
  if (next_in_line_ == nullptr) return false;
  std::exchange(next_in_line_, nullptr)->release_memory();
  return true;
}

bool Scheduler::spill_idle() {
  try {
    if (!prefixes_.spill_latest()) return false;
    while (prefixes_.spill_latest()) {
    }
    pages_.flush();
  } catch (const Error&) {
    prefixes_.clear();
  }
  return true;
}

bool Scheduler::spill(size_t excess, bool even_if_short) {
  const size_t wanted = minus_or_zero(pages_.bytes(), excess);
  for (Job* job : running_) {
    if (!even_if_short && !is_long(*job)) continue;
    if (std::exchange(job->restores, false)) return true;
    try {
      if (!prefixes_.spill_with(job->cache)) continue;
      while (pages_.bytes() > wanted && prefixes_.spill_with(job->cache)) {
      }
      pages_.flush();
    } catch (const Error& error) {
      job->error = error.what();
      job->lacked_room = true;
      remove(*job);
    }
    return true;
  }
  return false;
}

bool Scheduler::suspend_newest() {
  if (running_.empty()) return false;
  const auto paused = std::find_if(running_.rbegin(), running_.rend(), is_paused);
  Job* job = paused != running_.rend() ? *paused : running_.back();
  job->release_memory();
  waiting_.push_front(job);
  std::erase(running_, job);
  return true;
}

}  // namespace noria
