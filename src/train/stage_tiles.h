#pragma once

#include "memory/store.h"
#include "model/architecture.h"

namespace noria {

// A layer, or after the last one the head: the dense matrices that all micro-batches use before the next.
struct Stage {
  WeightId first = 0;
  WeightId end = 0;

  static Stage of(const Architecture& model, size_t index);

  std::span<const Tiling::Entry> tiles(const Tiling& tiling) const;

  // What a ring needs to hold all of its tiles that are not resident.
  size_t ring_room(const Tiling& tiling, size_t resident_room) const;
};

// Lends out the dense tiles of one stage at a time. If the ring can hold them all, they are read once and
// stay there. Otherwise each use must be announced, and reads them again.
class StageTiles {
 public:
  explicit StageTiles(WeightStore& store) : store_(store) {}

  // `next` is read ahead, and must then be the next to be entered.
  void enter(Stage stage, std::optional<Stage> next);
  void leave();

  void announce(WeightId matrix);
  Tile lease(const Tiling::Entry& tile);

  // After an error.
  void cancel() noexcept;

 private:
  bool fits(Stage stage) const;
  void announce_all(Stage stage);

  WeightStore& store_;
  std::span<const Tiling::Entry> holding_;  // Empty if they do not fit.
  std::vector<Tile> held_;
  bool next_is_announced_ = false;
};

}  // namespace noria
