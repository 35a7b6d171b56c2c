#pragma once

#include <array>
#include <functional>

#include "backend/cuda/memory.h"

namespace noria::cuda {

// Moves tiles over the bus on a stream of its own, while earlier ones are multiplied. The host queues work
// only so far ahead, which bounds both the ring on the card and the time that an interruption takes.
class Pipeline {
 public:
  Pipeline(int card, const Sizes& sizes, Memory& memory, const Stream& compute, Heartbeat& heartbeat);

  // Queues use(the tile on the card) on the compute stream, after a copy if the tile is not there yet.
  void run(Tile tile, const std::function<void(const WeightView&)>& use);

  // Copies a tile to `room` for good.
  WeightView keep(Tile tile, std::byte* room);

  // Waits a moment for a lease to end. Returns false if none is held.
  bool help();

  // Waits for all that is queued on the compute stream.
  void finish();

  void abandon() noexcept;

  // The host's waits, by what it waited for.
  const BusyTime& waits() const { return waits_; }

 private:
  struct Step {
    Event copied;
    Event done;
    std::shared_ptr<const void> lease;
    bool uses_ring = false;
    bool copying = false;
  };

  Step& begin_step(bool uses_ring);
  WeightView copy(Step& step, Tile tile, std::byte* room);
  void retire();
  void pause();

  size_t tile_bytes_;
  const Stream& compute_;
  Heartbeat& heartbeat_;
  Stream copies_;
  Buffer ring_;
  std::array<Step, 64> steps_;
  size_t begun_ = 0;
  size_t copied_ = 0;
  size_t done_ = 0;
  size_t ring_taken_ = 0;
  size_t ring_freed_ = 0;
  BusyTime waits_;
};

}  // namespace noria::cuda
