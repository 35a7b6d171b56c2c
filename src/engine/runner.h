#pragma once

#include <functional>

#include "engine/drafts/speculator.h"
#include "engine/loaded_model.h"
#include "engine/prefix_cache.h"
#include "engine/schedule.h"
#include "noria/engine.h"

namespace noria {

// Runs passes: makes room for each inside the budget, feeds the decoder, and keeps the accounts.
class Runner {
 public:
  explicit Runner(const Blueprint& blueprint);

  PagePool& pages() { return model_.pages; }
  const Stats& stats() const { return stats_; }
  void on_progress(std::function<void(const Progress&)> listener);

  // Enough to keep the machine busy, and few enough not to stall the answers.
  size_t prompt_rows_beside_answers() const;

  // Adds drafts, commits the rows, and brings each job that had all of its tokens taken forward.
  void run(Schedule& schedule, PrefixCache& prefixes);

  // Leaves this much of the budget alone until the next pass.
  void make_room(size_t held_bytes);

 private:
  void draft();
  void forward(const Schedule& schedule, PrefixCache& prefixes, PassStats& pass);
  void report(bool ended);
  PassStats counters() const;

  Heartbeat heartbeat_;
  LoadedModel model_;
  Costs costs_;
  Speculator speculator_;
  Work last_work_;
  std::function<void(const Progress&)> listener_;
  Progress progress_{.ended = true};
  bool in_listener_ = false;  // Still so after it has thrown.
  double pass_start_ = 0;
  Stats stats_;
};

}  // namespace noria
