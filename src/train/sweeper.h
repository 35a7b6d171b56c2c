#pragma once

#include "train/layout.h"
#include "train/micro_batch.h"
#include "train/optimiser.h"

namespace noria {

// Takes a step's micro-batches through the model a layer at a time, and then back. Between layers, their rows
// wait in the stash.
class Sweeper {
 public:
  // Beside the workspace and the tape, it has KV pages for one layer, and the angles of every position.
  static constexpr size_t buffers = LayerPages::buffers + 1;
  static size_t fixed_bytes(const Architecture& model, size_t longest);

  Sweeper(const TrainLayout& layout, const Vectors& vectors, WeightStore& store, Backend& backend,
          Stash& stash);
  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;

  // It stops all work that is under way. After an error it is the only thing to do.
  ~Sweeper() { tiles_.cancel(); }

  // Gives the optimiser, if there is one, the gradients of the mean loss. A step may take many minutes, so
  // each layer asks where the tiles should be.
  StepResult run(std::span<const MicroBatch> batches, Optimiser* optimiser,
                 const std::function<Both<Placement>()>& placement);

  double progress() const { return done_ / work_; }

 private:
  void forward(size_t layer, const MicroBatch& batch);
  void score(const MicroBatch& batch);
  void backward(size_t layer, const MicroBatch& batch);

  void place_angles(const MicroBatch& batch, bool both_ways);
  void announce(size_t layer, const Linear* skipped);
  Matrix residual(const MicroBatch& batch) const;
  size_t input_of(size_t stage, const MicroBatch& batch) const;

  const Architecture& model_;
  Stash& stash_;
  Workspace workspace_;
  PassParts parts_;
  Tape tape_;
  StageTiles tiles_;
  LayerPages pages_;
  Buffer angle_memory_;
  Matrix angles_;  // For each position: the workspace's angles, then their opposites.

  bool goes_back_ = false;
  StepResult result_;
  double done_ = 0;
  double work_ = 1;
};

}  // namespace noria
