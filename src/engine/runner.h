#pragma once

#include <functional>
#include <memory>

#include "base/clock.h"
#include "engine/blueprint.h"
#include "engine/pressure.h"
#include "engine/scheduler.h"
#include "memory/store.h"
#include "model/decoder.h"
#include "noria/engine.h"

namespace noria {

// Runs passes: makes room for each inside the budget, feeds the decoder, and keeps the accounts.
class Runner {
 public:
  explicit Runner(const Blueprint& blueprint);

  Backend& backend() { return *backend_; }
  const Stats& stats() const { return stats_; }
  void on_progress(std::function<void(const Progress&)> listener);

  // Commits the rows and leaves each job the logits that it asked for.
  void run(const Schedule& schedule);

  // Sizes the workspace and the store for a pass of `rows` while jobs hold `held_bytes`.
  void fit(size_t rows, size_t held_bytes);

 private:
  void forward(const Schedule& schedule);
  void report(bool ended);
  PassStats counters() const;

  const Blueprint& blueprint_;
  Heartbeat heartbeat_;
  std::unique_ptr<Backend> backend_;
  WeightStore store_;
  Decoder decoder_;
  Workspace workspace_;
  PressureValve valve_;
  double valve_due_ = 0;
  size_t most_segments_ = SIZE_MAX;  // Lowered when another program takes the card's memory.
  std::function<void(const Progress&)> listener_;
  Progress progress_;
  double pass_start_ = 0;
  Stats stats_;
};

}  // namespace noria
