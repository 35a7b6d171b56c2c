#pragma once

#include <condition_variable>
#include <mutex>

#include "memory/device_tiles.h"
#include "memory/homes.h"
#include "memory/reader.h"

namespace noria {

// Lends out one tiling's tiles in the order announced, reading ahead as far as memory allows. A tile that
// gets a home, or lives on the device, is read when it is first needed and then kept. The others pass through
// a ring. One thread makes all calls; any thread may drop a lease.
class TileQueue {
 public:
  struct Totals {
    size_t announced_bytes = 0;
    size_t missed_bytes = 0;     // Of those, what had to be read.
    double waiting_seconds = 0;  // For the disk, with nothing to compute.
  };

  TileQueue(const Tiling& tiling, Backend& backend, Reader& reader, Heartbeat& heartbeat);

  const Tiling& tiling() const { return tiling_; }

  // Whether all of a weight is in memory or on its way. What is there keeps its place for this pass.
  bool hold(size_t weight, Homes::Claim claim);

  // Says which weight is needed after those already announced.
  void announce(size_t weight, Homes::Claim claim = Homes::Claim::free_homes_only);

  // Whether wrong guesses so far leave room for another, of this size.
  bool can_guess(size_t bytes) const { return ring_.size() > 0 && bytes <= guess_credit_; }

  // Starts to read a weight that will probably be announced soon, if it can have a home.
  void guess(size_t weight);

  // A tile out of turn, if it is in memory for good.
  std::optional<Tile> peek(const Tiling::Entry& tile);

  // How many announced tiles have not been leased.
  size_t pending() const;

  // Waits for the next announced tile, which must be `expected`, helping the back end meanwhile.
  Tile lease(const Tiling::Entry& expected);

  // Memory that the placement allows for homes, and that none has used yet.
  size_t unfilled_room() const { return homes_.untouched_room(); }

  Totals totals() const;

 private:
  friend class WeightStore;

  // One announced use of a tile.
  struct Use {
    const Tiling::Entry* tile = nullptr;
    Arrival* arrival = nullptr;  // A home or `passing`. Null if the tile is on the device.
    Arrival passing;
    size_t ring_bytes = 0;
    bool released = false;
  };

  // Cancelling takes two steps, with the reader's and the back end's work dropped between them.
  void stop_reading() noexcept;
  void forget() noexcept;

  void move_to(Placement placement);
  void begin_pass();
  void start_reads();
  void request(const Tiling::Entry& tile, Arrival& arrival);
  bool take_from_ring(Use& use);
  void release(Use& use);

  const Tiling& tiling_;
  Backend& backend_;
  Reader& reader_;
  Heartbeat& heartbeat_;
  Mapping ring_;
  std::shared_ptr<void> ring_pin_;
  DeviceTiles device_;

  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  Homes homes_;
  std::deque<Use> uses_;  // Leased ones, then started ones, then those that wait for room in the ring.
  size_t leased_ = 0;
  size_t started_ = 0;
  size_t ring_head_ = 0;
  size_t ring_used_ = 0;
  const Arrival* awaited_ = nullptr;
  bool cancelling_ = false;
  Totals totals_;
  size_t guess_credit_ = 0;  // The bytes that wrong guesses may still cost.
};

}  // namespace noria
