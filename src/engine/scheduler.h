#pragma once

#include <deque>
#include <vector>

#include "engine/prefix_cache.h"
#include "engine/schedule.h"
#include "memory/budget.h"

namespace noria {

// Chooses the rows of each pass. Jobs start in the order given, once the budget has room for them, from the
// longest prefix that has been computed. When they outgrow the budget, kept prefixes go first, then a job
// that could not fit even alone spills, and then the newest gives up its KV and waits. Computing that again
// gives the same bits, and the oldest always fits, so no job fails or starves. A paused job gives up its KV
// before any other, since its caller may be waiting for one of those.
class Scheduler {
 public:
  // A `most_rows` of 0 leaves the size of a pass to the budget.
  Scheduler(const Budget& budget, PagePool& pages, size_t most_rows)
      : budget_(budget), pages_(pages), most_rows_(most_rows > 0 ? most_rows : SIZE_MAX) {}

  void add(Job& job) { waiting_.push_back(&job); }

  // Keeps what it has computed.
  void remove(Job& job) noexcept;

  // Beside answers that are under way, prompts get at most `prompt_rows`.
  Schedule next(size_t prompt_rows);

  // Frees memory until at most `room` is held, and returns what is.
  size_t shrink_to(size_t room);

  PrefixCache& prefixes() { return prefixes_; }
  size_t reused_tokens() const { return reused_tokens_; }

 private:
  void admit();
  bool is_stalled() const;
  bool find_prefix(Job& job);
  bool outgrows_memory(const Job& job) const;
  bool is_long(const Job& job) const { return streams_pages(job) || outgrows_memory(job); }
  static bool streams_pages(const Job& job) { return job.cache.has_spilled() && !job.restores; }
  size_t expected_growth(const Job& job) const;
  size_t held_bytes() const;
  bool reads_spilled() const;
  Schedule share_rows(size_t room, size_t prompt_rows) const;

  // Each frees something, or returns false.
  bool drop_idle();
  bool spill_idle();
  bool spill(size_t excess, bool even_if_short);
  bool suspend_newest();

  const Budget& budget_;
  PagePool& pages_;
  size_t most_rows_;
  std::deque<Job*> waiting_;
  std::vector<Job*> running_;
  Job* next_in_line_ = nullptr;  // It waits for room, and holds on to the prefix that it found.
  PrefixCache prefixes_;
  size_t reused_tokens_ = 0;
};

}  // namespace noria
