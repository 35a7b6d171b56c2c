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
  placement_ = placement;
}

void WeightStore::begin_pass() {
  dense_.begin_pass();
  experts_.begin_pass();
}

void WeightStore::cancel() noexcept {
  dense_.stop_reading();
  experts_.stop_reading();
  reader_.cancel();
  backend_.abandon();
  dense_.forget();
  experts_.forget();
}

size_t WeightStore::filled_room() const {
  return minus_or_zero(host_room(placement_), dense_.unfilled_room() + experts_.unfilled_room());
}

}  // namespace noria
