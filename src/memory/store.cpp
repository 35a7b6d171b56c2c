#include "memory/store.h"

namespace noria {

void WeightStore::place(const Both<Placement>& placement) {
  if (placement == placement_) return;
  cancel();
  // Experts have memory only when the rest has all it needs, so they shrink first and grow last.
  const bool experts_first = placement.experts.device_segments < placement_.experts.device_segments ||
                             placement.experts.host_room() < placement_.experts.host_room();
  placement_ = {};  // True enough if an allocation below fails, and never equal to a later request.
  if (experts_first) experts_.move_to(placement.experts);
  dense_.move_to(placement.dense);
  if (!experts_first) experts_.move_to(placement.experts);
  // This ring may idle until a long prompt, when a nearly full machine would have only small pages for it.
  experts_.ring_.take_huge_pages();
  placement_ = placement;
}

Tile WeightStore::lease(const Tiling::Entry& expected) {
  Tile tile = dense_.lease(expected);
  if (sketch_ != nullptr) sketch_->offer(expected, tile, backend_);
  return tile;
}

std::optional<Tile> WeightStore::find_for_draft(const Tiling::Entry& entry) {
  std::optional<Tile> rough = sketch_ != nullptr ? sketch_->find(entry) : std::nullopt;
  return rough ? rough : dense_.peek(entry);
}

void WeightStore::begin_pass() {
  dense_.begin_pass();
  experts_.begin_pass();
}

void WeightStore::cancel() noexcept {
  dense_.stop_reading();
  experts_.stop_reading();
  pages_.stop_reading();
  reader_.cancel();
  backend_.abandon();
  dense_.forget();
  experts_.forget();
  pages_.forget();
}

size_t WeightStore::filled_room() const {
  return minus_or_zero(host_room(placement_), dense_.unfilled_room() + experts_.unfilled_room());
}

}  // namespace noria
