#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "base/clock.h"
#include "base/mapping.h"
#include "memory/device_tiles.h"
#include "memory/reader.h"
#include "memory/tiling.h"

namespace noria {

// Lends out tiles in the order announced, reading ahead as far as memory allows. A tile that is resident, or
// on the device, is read when it is first needed and then kept. The others pass through a ring. One thread
// makes all calls; any thread may drop a lease.
class WeightStore {
 public:
  WeightStore(const Tiling& tiling, Backend& backend, Heartbeat& heartbeat);
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;
  ~WeightStore() { cancel(); }

  const Placement& placement() const { return placement_; }

  // Call before each pass. Keeps the tiles that still fit; a change cancels what was announced. Pins the
  // ring, and then resident tiles for as long as the back end agrees to.
  void place(Placement placement);

  // Memory that the placement allows for resident tiles that have not been read yet.
  size_t unfilled_room() const;

  // Says which weight is needed after those already announced.
  void announce(size_t weight);

  // How many announced tiles have not been leased.
  size_t pending() const;

  // Waits for the next announced tile, which must be `expected`, helping the back end meanwhile.
  Tile lease(const Tiling::Entry& expected);

  // Forgets what was announced, and abandons the back end's work, which may hold leases.
  void cancel() noexcept;

  Reader::Totals read_totals() const { return reader_.totals(); }

  // Time spent waiting for the disk with nothing to compute.
  double waiting_seconds() const { return waiting_seconds_; }

 private:
  // One announced use of a tile.
  struct Use {
    const Tiling::Entry* tile = nullptr;
    std::optional<WeightView> view;
    std::exception_ptr error;
    size_t ring_bytes = 0;
    bool on_device = false;
    bool released = false;
  };

  // A resident tile. Between `requested` and `view`, a read is under way.
  struct Home {
    bool requested = false;
    std::optional<WeightView> view;
    std::shared_ptr<void> pin;
  };

  Home& home_of(const Tiling::Entry& tile) { return homes_[tiling_.index_of(tile)]; }
  void move_to(Placement placement);
  void pin_resident_tiles();
  void start_reads();
  std::byte* take_from_ring(Use& use);
  size_t read(Use& use, std::optional<WeightView>& result, std::byte* room);
  void release(Use& use);

  const Tiling& tiling_;
  Backend& backend_;
  Heartbeat& heartbeat_;
  Placement placement_;
  Mapping resident_;
  Mapping ring_;
  std::shared_ptr<void> ring_pin_;
  size_t pinnable_room_ = SIZE_MAX;  // Only homes within this are pinned.
  DeviceTiles device_;
  double waiting_seconds_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<Home> homes_;
  size_t filled_room_ = 0;
  std::deque<Use> uses_;  // Leased ones, then started ones, then those that wait for room in the ring.
  size_t leased_ = 0;
  size_t started_ = 0;
  size_t ring_head_ = 0;
  size_t ring_used_ = 0;
  const Use* awaited_ = nullptr;
  bool cancelling_ = false;

  Reader reader_;
};

}  // namespace noria
