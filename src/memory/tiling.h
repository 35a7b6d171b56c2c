#pragma once

#include <span>
#include <vector>

#include "checkpoint/weight.h"

namespace noria {

// How the weights of a pass are cut into tiles. It depends on their shapes alone.
class Tiling {
 public:
  // No output-major tile has more rows than this.
  static constexpr size_t most_rows = 2048;

  struct Entry {
    Weight part;
    size_t first_row = 0;
    size_t room = 0;  // The memory that it is read into.
    size_t home = 0;  // Where that lies when it is resident.
  };

  // `weights` are in their order of use, and are known by their index from then on.
  explicit Tiling(std::span<const Weight> weights);

  std::span<const Entry> tiles() const { return tiles_; }
  std::span<const Entry> tiles_of(size_t weight) const;

  size_t total_room() const { return total_room_; }
  size_t largest_room() const { return largest_room_; }

  // A tile is resident when its home lies within the first `resident_room` bytes. Homes are so ordered that
  // any such prefix is spread evenly through the pass, which keeps the disk busy while those are multiplied.
  static bool is_resident(const Entry& tile, size_t resident_room) {
    return tile.home + tile.room <= resident_room;
  }

  // The stored bytes of the tiles that are resident.
  size_t resident_bytes(size_t resident_room) const;

 private:
  void assign_homes();

  std::vector<Entry> tiles_;
  std::vector<size_t> first_tiles_;
  size_t total_room_ = 0;
  size_t largest_room_ = 0;
};

}  // namespace noria
