#include "backend/cuda/pipeline.h"

#include <thread>

namespace noria::cuda {

Pipeline::Pipeline(int card, const Sizes& sizes, Memory& memory, const Stream& compute, Heartbeat& heartbeat)
    : tile_bytes_(sizes.tile_bytes),
      compute_(compute),
      heartbeat_(heartbeat),
      copies_(card),
      ring_(memory.allocate(sizes.ring_bytes())) {}

void Pipeline::run(Tile tile, const std::function<void(const WeightView&)>& use) {
  const bool crosses = !tile.on_device;
  if (crosses && tile.view.plane_bytes(0) > tile_bytes_)
    throw std::logic_error("a tile is larger than was planned");
  Step& step = begin_step(crosses);
  if (crosses) {
    use(copy(step, std::move(tile), ring_.get() + ring_taken_++ % Sizes::ring_tiles * tile_bytes_));
  } else {
    use(tile.view);
  }
  step.done.record(compute_);
}

WeightView Pipeline::keep(Tile tile, std::byte* room) {
  Step& step = begin_step(false);
  const WeightView kept = copy(step, std::move(tile), room);
  step.done.record(compute_);
  return kept;
}

bool Pipeline::help() {
  retire();
  if (copied_ == begun_) return false;
  pause();
  return true;
}

void Pipeline::finish() {
  begin_step(false).done.record(compute_);
  while (done_ < begun_) pause();
}

void Pipeline::abandon() noexcept {
  copies_.synchronize_quietly();
  compute_.synchronize_quietly();
  for (Step& step : steps_) step.lease.reset();
  copied_ = done_ = begun_;
  ring_freed_ = ring_taken_;
}

Pipeline::Step& Pipeline::begin_step(bool uses_ring) {
  heartbeat_.beat();
  if (copied_ < begun_) retire();
  while (begun_ - done_ == steps_.size() || (uses_ring && ring_taken_ - ring_freed_ == Sizes::ring_tiles))
    pause();
  Step& step = steps_[begun_ % steps_.size()];
  step.uses_ring = uses_ring;
  step.copying = false;
  if (copied_ == begun_++) ++copied_;
  return step;
}

WeightView Pipeline::copy(Step& step, Tile tile, std::byte* room) {
  step.lease = std::move(tile.lease);
  step.copying = true;
  copied_ = std::min(copied_, begun_ - 1);
  WeightView view = tile.view;
  for (size_t plane = 0; plane < view.planes.size() && view.planes[plane].start != nullptr; ++plane) {
    constexpr size_t alignment = 256;
    copies_.copy(room, view.planes[plane].start, view.plane_bytes(plane));
    view.planes[plane].start = room;
    waits_.bytes_copied += view.plane_bytes(plane);
    room += round_up(view.plane_bytes(plane), alignment);
  }
  step.copied.record(copies_);
  step.copied.hold(compute_);
  return view;
}

// Gives back the leases of tiles that have crossed, and the ring's room of those that have been multiplied.
void Pipeline::retire() {
  for (; copied_ < begun_; ++copied_) {
    Step& step = steps_[copied_ % steps_.size()];
    if (step.copying && !step.copied.reached()) break;
    step.lease.reset();
  }
  for (; done_ < copied_; ++done_) {
    const Step& step = steps_[done_ % steps_.size()];
    if (!step.done.reached()) break;
    if (step.uses_ring) ++ring_freed_;
  }
}

// Polling, unlike a blocking wait, lets the heartbeat run and leases end on time.
void Pipeline::pause() {
  heartbeat_.beat();
  const double start = now();
  const bool card_is_idle = done_ == copied_;
  std::this_thread::yield();
  retire();
  (card_is_idle ? waits_.bus : waits_.matmul) += now() - start;
}

}  // namespace noria::cuda
