#include "memory/store.h"

#include <stdexcept>
#include <utility>

namespace noria {

WeightStore::WeightStore(const Tiling& tiling, Backend& backend, Heartbeat& heartbeat)
    : tiling_(tiling),
      backend_(backend),
      heartbeat_(heartbeat),
      resident_(Mapping::reserve(tiling.total_room())),
      device_(tiling, backend),
      homes_(tiling.tiles().size()) {}

void WeightStore::place(Placement placement) {
  if (placement != placement_) move_to(placement);
  if (pinnable_room_ > 0) pin_resident_tiles();
}

void WeightStore::move_to(Placement placement) {
  cancel();
  for (const Tiling::Entry& tile : tiling_.tiles()) {
    if (Tiling::is_resident(tile, placement.resident_room) || !home_of(tile).view) continue;
    home_of(tile) = {};
    filled_room_ -= tile.room;
  }
  placement_ = {};  // True enough if an allocation below fails, and never equal to a later request.
  resident_.resize(placement.resident_room);
  device_.resize(placement.device_segments);
  if (placement.ring_room != ring_.size()) {
    ring_pin_.reset();
    ring_ = Mapping(placement.ring_room);
    if (ring_.size() > 0) ring_pin_ = backend_.pin(ring_.data(), ring_.size());
  }
  placement_ = placement;
}

void WeightStore::pin_resident_tiles() {
  // What a refused pin ran out of, the driver needs too.
  constexpr size_t left_for_the_driver = 256 * MiB;
  for (const Tiling::Entry& tile : tiling_.tiles()) {
    Home& home = home_of(tile);
    if (home.pin || device_.holds(tile) || tile.home + tile.room > pinnable_room_) continue;
    if (const std::lock_guard lock(mutex_); !home.view) continue;
    heartbeat_.beat();
    home.pin = backend_.pin(resident_.data() + tile.home, tile.room);
    if (home.pin) continue;

    size_t pinned = 0;
    for (const Tiling::Entry& other : tiling_.tiles()) pinned += home_of(other).pin ? other.room : 0;
    pinnable_room_ = minus_or_zero(pinned, left_for_the_driver);
    for (const Tiling::Entry& other : tiling_.tiles()) {
      if (other.home + other.room > pinnable_room_) home_of(other).pin.reset();
    }
    return;
  }
}

size_t WeightStore::unfilled_room() const {
  const std::lock_guard lock(mutex_);
  return minus_or_zero(placement_.resident_room, filled_room_);
}

void WeightStore::announce(size_t weight) {
  const std::lock_guard lock(mutex_);
  for (const Tiling::Entry& tile : tiling_.tiles_of(weight)) {
    Use& use = uses_.emplace_back();
    use.tile = &tile;
    use.on_device = device_.claim(tile);
  }
  start_reads();
}

size_t WeightStore::pending() const {
  const std::lock_guard lock(mutex_);
  return uses_.size() - leased_;
}

Tile WeightStore::lease(const Tiling::Entry& expected) {
  std::unique_lock lock(mutex_);
  if (leased_ == uses_.size() || uses_[leased_].tile != &expected) {
    throw std::logic_error("a tile was used out of its announced order");
  }
  Use& use = uses_[leased_];
  const auto& view =
      Tiling::is_resident(expected, placement_.resident_room) ? home_of(expected).view : use.view;
  const auto settled = [&] { return view || use.error || use.on_device; };
  while (!settled()) {
    lock.unlock();
    heartbeat_.beat();
    const bool helped = backend_.help();
    lock.lock();
    if (helped) continue;
    const double start = now();
    awaited_ = &use;
    arrived_.wait_for(lock, Heartbeat::period, settled);
    awaited_ = nullptr;
    waiting_seconds_ += now() - start;
  }
  if (use.error) std::rethrow_exception(use.error);
  ++leased_;
  Tile tile{view.value_or(WeightView()), expected.first_row, {}};
  lock.unlock();
  tile.lease = std::shared_ptr<Use>(&use, [this](Use* done) { release(*done); });
  if (device_.holds(expected)) return device_.lease(expected, std::move(tile));
  return tile;
}

void WeightStore::cancel() noexcept {
  {
    const std::lock_guard lock(mutex_);
    cancelling_ = true;
  }
  reader_.cancel();
  backend_.abandon();
  const std::lock_guard lock(mutex_);
  uses_.clear();
  for (Home& home : homes_) home.requested = home.view.has_value();
  device_.forget_claims();
  leased_ = started_ = ring_head_ = ring_used_ = 0;
  cancelling_ = false;
}

void WeightStore::start_reads() {
  for (; started_ < uses_.size() && !cancelling_; ++started_) {
    Use& use = uses_[started_];
    if (use.on_device) continue;
    std::optional<WeightView>* result = &use.view;
    std::byte* room = nullptr;
    if (Tiling::is_resident(*use.tile, placement_.resident_room)) {
      Home& home = home_of(*use.tile);
      if (std::exchange(home.requested, true)) continue;
      result = &home.view;
      room = resident_.data() + use.tile->home;
    } else {
      room = take_from_ring(use);
      if (room == nullptr) return;
    }
    reader_.submit([this, &use, result, room] { return read(use, *result, room); });
  }
}

std::byte* WeightStore::take_from_ring(Use& use) {
  const size_t room = use.tile->room;
  if (ring_used_ == 0) ring_head_ = 0;
  const bool wraps = ring_head_ + room > ring_.size();
  const size_t bytes = room + (wraps ? ring_.size() - ring_head_ : 0);
  if (ring_used_ + bytes > ring_.size()) return nullptr;
  const size_t start = wraps ? 0 : ring_head_;
  ring_head_ = start + room;
  ring_used_ += bytes;
  use.ring_bytes = bytes;
  return ring_.data() + start;
}

size_t WeightStore::read(Use& use, std::optional<WeightView>& result, std::byte* room) {
  const Weight& part = use.tile->part;
  WeightView view = part.view();
  std::exception_ptr error;
  try {
    for (size_t plane = 0; plane < part.extents.size(); ++plane) {
      const Extent& extent = part.extents[plane];
      view.planes.at(plane) = extent.file->stream(extent.offset, extent.bytes(part.rows), room);
      room += File::room_for(extent.bytes(part.rows));
    }
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  use.error = error;
  if (!error) result = view;
  if (!error && use.ring_bytes == 0) filled_room_ += use.tile->room;
  if (awaited_ != nullptr && awaited_->tile == use.tile) arrived_.notify_one();
  return error ? 0 : part.bytes();
}

void WeightStore::release(Use& use) {
  const std::lock_guard lock(mutex_);
  use.released = true;
  for (; !uses_.empty() && uses_.front().released; --leased_, --started_) {
    ring_used_ -= uses_.front().ring_bytes;
    uses_.pop_front();
  }
  start_reads();
}

}  // namespace noria
