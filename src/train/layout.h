#pragma once

#include "engine/description.h"
#include "noria/train.h"
#include "train/fresh_adapter.h"
#include "train/tape.h"

namespace noria {

// Everything that is decided about training before any weight is read: a pure function of shapes and sizes.
class TrainLayout {
 public:
  // Throws for a model that Noria does not run, and for a budget below the minimum.
  TrainLayout(const std::filesystem::path& folder, const Options& options, const TrainOptions& wanted,
              Description::Weights weights);

  // Where tiles go, if they may take no more than `cap` of the host's memory.
  Both<Placement> place(size_t cap = SIZE_MAX) const;

  TrainOptions training;
  FreshAdapter fresh;
  Description described;
  size_t longest;  // The most rows of an example.
  Tape::Sizes tape;
  DeviceChoice device;
  Both<Tiling> tilings;
  size_t rows = 0;  // Of a micro-batch.
  size_t stash_bytes = 0;
  TrainPlan plan;

 private:
  DeviceChoice choose() const;
  size_t backend_bytes() const;
  size_t backend_row_bytes() const;
  size_t host_row_bytes() const;
  size_t least_bytes(const Both<Tiling>& tiles, const DeviceChoice& choice, bool on_card) const;
  size_t wanted_stash_bytes() const;
  void divide(size_t spare);
  void summarise(size_t least);

  Both<Placement> placement_;
};

}  // namespace noria
