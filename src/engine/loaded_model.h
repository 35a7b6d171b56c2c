#pragma once

#include <memory>

#include "base/clock.h"
#include "engine/blueprint.h"
#include "engine/pressure.h"
#include "memory/store.h"
#include "model/decoder.h"

namespace noria {

// What a pass takes from the budget. Tiles get the rest.
struct Footprint {
  size_t rows = 0;
  size_t held_bytes = 0;   // By requests and kept prefixes.
  size_t draft_bytes = 0;  // In host memory.
  bool reads_spilled = false;
};

// A model with all that its passes need.
class LoadedModel {
 public:
  LoadedModel(const Blueprint& blueprint, Heartbeat& heartbeat);

  // Where tiles would go, if the machine's memory allowed.
  Both<Placement> placement_for(const Footprint& footprint, size_t cap = SIZE_MAX) const;

  // Sizes the workspace and the store.
  void fit(Footprint footprint);

  // Whether other programs have left less than the budget.
  bool is_short_of_memory() const { return is_short_; }

  const Blueprint& blueprint;
  std::unique_ptr<Backend> backend;
  PagePool pages;
  WeightStore store;
  Decoder decoder;
  Workspace workspace;

 private:
  PressureValve valve_;
  double valve_due_ = 0;
  bool is_short_ = false;
  size_t most_segments_ = SIZE_MAX;  // Lowered when another program takes the card's memory.
};

}  // namespace noria
