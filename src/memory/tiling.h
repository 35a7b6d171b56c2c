#pragma once

#include <span>
#include <vector>

#include "checkpoint/weight.h"

namespace noria {

// Something for the weights that every pass uses, and the same for those of the routed experts.
template <class T>
struct Both {
  T dense = T();
  T experts = T();

  bool operator==(const Both&) const = default;
};

// Where tiles live. Those that are neither on the device nor resident pass through the ring from the disk.
struct Placement {
  size_t resident_room = 0;
  size_t ring_room = 0;
  size_t device_segments = 0;

  size_t host_room() const { return resident_room + ring_room; }
  bool operator==(const Placement&) const = default;
};

inline size_t host_room(const Both<Placement>& placement) {
  return placement.dense.host_room() + placement.experts.host_room();
}

// How weights are cut into tiles. It depends on their shapes alone.
class Tiling {
 public:
  // No output-major tile has more rows than this, unless its weight must stay whole.
  static constexpr size_t most_rows = 2048;

  static constexpr size_t most_tiles = size_t{1} << 20;

  // Reads of a few MiB reach a disk's speed. A GPU needs more than that to keep all its cores busy.
  static constexpr size_t cpu_tile_bytes = 8 * MiB;
  static constexpr size_t gpu_tile_bytes = 32 * MiB;

  struct Entry {
    Weight part;
    size_t first_row = 0;
    size_t room = 0;     // The memory that it is read into.
    size_t home = 0;     // Where that lies when it is resident.
    size_t rank = 0;     // How many homes lie before that.
    size_t segment = 0;  // Where it lies when it is on a device.
    size_t segment_offset = 0;

    size_t first_output() const { return part.layout == Layout::output_major ? first_row : 0; }
    size_t first_input() const { return first_row - first_output(); }
  };

  // `weights` are in their order of use, and are known by their index from then on.
  explicit Tiling(std::span<const Weight> weights = {}, size_t largest_tile = cpu_tile_bytes,
                  bool routed = false);

  // Experts are used as a router chooses. Their tiles only mark out homes, which any of the same size may
  // take.
  bool is_routed() const { return routed_; }

  std::span<const Entry> tiles() const { return tiles_; }
  std::span<const Entry> tiles_of(size_t weight) const;

  size_t index_of(const Entry& tile) const { return static_cast<size_t>(&tile - tiles_.data()); }

  const Entry& by_home(size_t rank) const { return tiles_[by_home_[rank]]; }

  size_t total_room() const { return total_room_; }
  size_t largest_room() const { return largest_room_; }

  // A tile is resident when its home lies within the first `resident_room` bytes. Homes are so ordered that
  // any such prefix is spread evenly through the pass, which keeps the disk busy while those are multiplied.
  static bool is_resident(const Entry& tile, size_t resident_room) {
    return tile.home + tile.room <= resident_room;
  }

  // A device holds the first so many segments. They take tiles from the far end of the homes, so the two
  // tiers grow towards each other, and each can change without moving the other. Experts lie in their own
  // order, so that each is whole on one side of the bus.
  std::span<const size_t> segments() const { return segments_; }

  // The stored bytes that come from each tier in a pass.
  struct Tiers {
    size_t device = 0;
    size_t resident = 0;
    size_t disk = 0;
  };
  Tiers tiers(Placement placement) const;

 private:
  void assign_homes();
  void assign_segments();

  bool routed_;
  std::vector<Entry> tiles_;
  std::vector<size_t> by_home_;
  std::vector<size_t> first_tiles_;
  std::vector<size_t> segments_;
  size_t total_room_ = 0;
  size_t largest_room_ = 0;
};

}  // namespace noria
