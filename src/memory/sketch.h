#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "base/mapping.h"
#include "memory/tiling.h"

namespace noria {

// A rough 4-bit copy of the tiles that are not resident, for drafting. Each is copied as a pass takes it, so
// the sketch costs no read of its own. It grows from the far end of the homes, which are given up first.
class Sketch {
 public:
  // The last `device_room` of the homes belong to tiles that never leave a device.
  Sketch(const Tiling& tiling, size_t device_room);

  // The tiles that it can cover are those below this rank.
  size_t end_rank() const { return offsets_.size() - 1; }
  size_t first_rank() const { return first_rank_; }

  // What it takes to cover the tiles from this rank on.
  size_t bytes_from(size_t rank) const { return round_up(offsets_[end_rank() - rank], Mapping::huge_page); }

  // Call between passes.
  void cover_from(size_t rank);

  // Copies the tile, if it is covered and was not copied before.
  void offer(const Tiling::Entry& entry, const Tile& tile, Backend& backend);

  // Call between the passes that offer tiles.
  std::optional<Tile> find(const Tiling::Entry& entry) const;

 private:
  static constexpr size_t parts = 4;

  bool covers(const Tiling::Entry& entry) const {
    return entry.rank >= first_rank_ && entry.rank < end_rank();
  }
  std::byte* room_of(const Tiling::Entry& entry) const {
    return memory_.data() + offsets_[end_rank() - 1 - entry.rank];
  }

  std::vector<size_t> offsets_;                   // From the last rank down.
  std::vector<std::atomic<uint8_t>> parts_done_;  // By rank.
  Mapping memory_;
  size_t first_rank_;
};

}  // namespace noria
