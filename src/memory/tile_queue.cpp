#include "memory/tile_queue.h"

#include <stdexcept>
#include <utility>

#include "memory/waiting.h"

namespace noria {

TileQueue::TileQueue(const Tiling& tiling, Backend& backend, Reader& reader, Heartbeat& heartbeat)
    : tiling_(tiling),
      backend_(backend),
      reader_(reader),
      heartbeat_(heartbeat),
      device_(tiling, backend),
      homes_(tiling, backend) {}

void TileQueue::move_to(Placement placement) {
  homes_.resize(placement.resident_room);
  device_.resize(placement.device_segments);
  if (placement.ring_room == ring_.size()) return;
  ring_pin_.reset();
  ring_ = Mapping(placement.ring_room);
  if (ring_.size() > 0) ring_pin_ = backend_.pin(ring_.data(), ring_.size());
}

void TileQueue::begin_pass() {
  homes_.pin(heartbeat_, [&](const Tiling::Entry& tile) { return !device_.holds(tile); });
  homes_.begin_pass();
}

bool TileQueue::hold(size_t weight, Homes::Claim claim) {
  const std::lock_guard lock(mutex_);
  bool whole = true;
  for (const Tiling::Entry& tile : tiling_.tiles_of(weight))
    whole = (device_.is_claimed(tile) || homes_.find(tile, claim) != nullptr) && whole;
  return whole;
}

void TileQueue::announce(size_t weight, Homes::Claim claim) {
  const std::lock_guard lock(mutex_);
  for (const Tiling::Entry& tile : tiling_.tiles_of(weight)) {
    Use& use = uses_.emplace_back();
    use.tile = &tile;
    totals_.announced_bytes += tile.part.bytes();
    if (device_.claim(tile)) continue;
    const bool only_passes = tiling_.is_routed() && device_.holds(tile) && ring_.size() > 0;
    use.arrival = only_passes ? homes_.find(tile, claim) : homes_.take(tile, claim);
    if (use.arrival == nullptr) use.arrival = &use.passing;
    const bool guessed = std::exchange(use.arrival->guessed, false);
    if (guessed && std::exchange(use.arrival->error, nullptr)) use.arrival->requested = false;
    if (use.arrival->requested && !guessed) continue;
    const size_t bytes = tile.part.bytes();
    totals_.missed_bytes += bytes;
    // Wrong guesses add at most 4% to what is read. What a sweep reads earns nothing.
    guess_credit_ = claim == Homes::Claim::evict ? guess_credit_ + bytes / 25 + (guessed ? bytes : 0) : 0;
  }
  start_reads();
}

void TileQueue::guess(size_t weight) {
  const std::lock_guard lock(mutex_);
  for (const Tiling::Entry& tile : tiling_.tiles_of(weight)) {
    Arrival* home = device_.holds(tile) ? nullptr : homes_.take(tile, Homes::Claim::evict);
    if (home == nullptr || home->requested) continue;
    home->guessed = true;
    guess_credit_ = minus_or_zero(guess_credit_, tile.part.bytes());
    request(tile, *home);
  }
}

std::optional<Tile> TileQueue::peek(const Tiling::Entry& tile) {
  if (device_.holds(tile)) return device_.has(tile) ? std::optional(device_.lease(tile, {})) : std::nullopt;
  const std::lock_guard lock(mutex_);
  const Arrival* home = homes_.find(tile, Homes::Claim::free_homes_only);
  if (home == nullptr || !home->view) return std::nullopt;
  return Tile{*home->view, tile.first_row, {}};
}

size_t TileQueue::pending() const {
  const std::lock_guard lock(mutex_);
  return uses_.size() - leased_;
}

TileQueue::Totals TileQueue::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

Tile TileQueue::lease(const Tiling::Entry& expected) {
  std::unique_lock lock(mutex_);
  if (leased_ == uses_.size() || uses_[leased_].tile != &expected) {
    throw std::logic_error("a tile was used out of its announced order");
  }
  Use& use = uses_[leased_];
  const auto settled = [&] { return use.arrival == nullptr || use.arrival->view || use.arrival->error; };
  awaited_ = use.arrival;
  totals_.waiting_seconds += wait_for_read(lock, arrived_, backend_, heartbeat_, settled);
  awaited_ = nullptr;
  if (use.arrival != nullptr && use.arrival->error) std::rethrow_exception(use.arrival->error);
  ++leased_;
  Tile tile{use.arrival != nullptr ? use.arrival->view.value_or(WeightView()) : WeightView(),
            expected.first_row,
            {}};
  lock.unlock();
  tile.lease = std::shared_ptr<Use>(&use, [this](Use* done) { release(*done); });
  if (device_.holds(expected)) return device_.lease(expected, std::move(tile));
  return tile;
}

void TileQueue::stop_reading() noexcept {
  const std::lock_guard lock(mutex_);
  cancelling_ = true;
}

void TileQueue::forget() noexcept {
  const std::lock_guard lock(mutex_);
  uses_.clear();
  homes_.forget_requests();
  device_.forget_claims();
  leased_ = started_ = ring_head_ = ring_used_ = 0;
  cancelling_ = false;
}

void TileQueue::start_reads() {
  for (; started_ < uses_.size() && !cancelling_; ++started_) {
    Use& use = uses_[started_];
    if (use.arrival == &use.passing && !take_from_ring(use)) return;
    if (use.arrival != nullptr) request(*use.tile, *use.arrival);
  }
}

void TileQueue::request(const Tiling::Entry& tile, Arrival& arrival) {
  if (std::exchange(arrival.requested, true)) return;
  const auto read = [this, &tile, &arrival] {
    std::optional<WeightView> view;
    std::exception_ptr error;
    try {
      view = tile.part.stream(arrival.room);
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    arrival.view = view;
    arrival.error = error;
    if (awaited_ == &arrival) arrived_.notify_one();
    return view ? tile.part.bytes() : 0;
  };
  try {
    // Experts are known only when they are needed, and the rest is read well ahead.
    reader_.submit(read, tiling_.is_routed() ? Reader::Need::now : Reader::Need::later);
  } catch (const std::bad_alloc&) {  // The end of a lease starts reads too, and cannot throw.
    arrival.error = std::current_exception();
    arrived_.notify_one();
  }
}

bool TileQueue::take_from_ring(Use& use) {
  const size_t room = use.tile->room;
  if (ring_used_ == 0) ring_head_ = 0;
  const bool wraps = ring_head_ + room > ring_.size();
  const size_t bytes = room + (wraps ? ring_.size() - ring_head_ : 0);
  if (ring_used_ + bytes > ring_.size()) return false;
  const size_t start = wraps ? 0 : ring_head_;
  ring_head_ = start + room;
  ring_used_ += bytes;
  use.ring_bytes = bytes;
  use.passing.room = ring_.data() + start;
  return true;
}

void TileQueue::release(Use& use) {
  const std::lock_guard lock(mutex_);
  use.released = true;
  for (; !uses_.empty() && uses_.front().released; --leased_, --started_) {
    ring_used_ -= uses_.front().ring_bytes;
    uses_.pop_front();
  }
  start_reads();
}

}  // namespace noria
