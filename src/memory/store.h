#pragma once

#include "memory/page_stream.h"
#include "memory/sketch.h"
#include "memory/tile_queue.h"

namespace noria {

// Brings a model's weights from wherever they live. Those that every pass uses are announced far ahead and
// experts only once they are chosen, so each kind has a queue of its own. Spilled KV shares their reader.
class WeightStore {
 public:
  WeightStore(const Both<Tiling>& tilings, Backend& backend, Heartbeat& heartbeat)
      : backend_(backend),
        dense_(tilings.dense, backend, reader_, heartbeat),
        experts_(tilings.experts, backend, reader_, heartbeat),
        pages_(backend, reader_, heartbeat) {}
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;
  ~WeightStore() { cancel(); }

  TileQueue& dense() { return dense_; }
  TileQueue& experts() { return experts_; }
  PageStream& pages() { return pages_; }

  // From now on, passes offer it their dense tiles. It must outlive them.
  void feed(Sketch* sketch) { sketch_ = sketch; }

  // The next announced dense tile.
  Tile lease(const Tiling::Entry& expected);

  // A dense tile or its sketch, out of turn and without a read, if either is in memory.
  std::optional<Tile> find_for_draft(const Tiling::Entry& entry);

  const Both<Placement>& placement() const { return placement_; }

  // Call between passes. Keeps the tiles that still fit; a change cancels what was announced.
  void place(const Both<Placement>& placement);

  void begin_pass();

  // Forgets what was announced, and abandons the back end's work, which may hold leases.
  void cancel() noexcept;

  // The host memory that tiles take now.
  size_t filled_room() const;

  double page_waiting_seconds() const { return pages_.waiting_seconds(); }
  Reader::Totals read_totals() const { return reader_.totals(); }
  Both<TileQueue::Totals> totals() const { return {dense_.totals(), experts_.totals()}; }

 private:
  Backend& backend_;
  Reader reader_;
  TileQueue dense_;
  TileQueue experts_;
  PageStream pages_;
  Sketch* sketch_ = nullptr;
  Both<Placement> placement_;
};

}  // namespace noria
