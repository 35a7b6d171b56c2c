#include "memory/tiling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/backend.h"
#include "base/fail.h"

namespace noria {
namespace {

// A small model gets smaller tiles, so that it can stream too.
constexpr size_t smallest_tile = 2 * MiB;
constexpr size_t segment_tiles = 4;
constexpr size_t wanted_tiles = 256;
constexpr size_t output_unit = 64;

size_t rows_per_tile(const Weight& weight, size_t tile_bytes) {
  if (weight.whole) return weight.rows;
  const bool output_major = weight.layout == Layout::output_major;
  const size_t unit = output_major ? output_unit : Operand::column_unit;
  const size_t fitting = std::min(tile_bytes / divide_up(weight.bytes(), weight.rows), Tiling::most_rows);
  const size_t tiles = divide_up(weight.rows, std::max(round_down(fitting, unit), unit));
  return round_up(divide_up(weight.rows, tiles), unit);
}

}  // namespace

Tiling::Tiling(std::span<const Weight> weights, size_t largest_tile, bool routed) : routed_(routed) {
  size_t bytes = 0;
  for (const Weight& weight : weights) bytes += weight.bytes();
  const size_t tile_bytes = std::clamp(bytes / wanted_tiles, smallest_tile, largest_tile);
  for (const Weight& weight : weights) {
    first_tiles_.push_back(tiles_.size());
    const size_t step = rows_per_tile(weight, tile_bytes);
    if (tiles_.size() + weight.rows / step > most_tiles) {
      fail("the model is larger than the limit of ", most_tiles, " tiles");
    }
    for (size_t row = 0; row < weight.rows; row += step) {
      Entry tile{weight.row_range(row, std::min(step, weight.rows - row)), row};
      tile.room = tile.part.room();
      largest_room_ = std::max(largest_room_, tile.room);
      tiles_.push_back(std::move(tile));
    }
  }
  first_tiles_.push_back(tiles_.size());
  assign_homes();
  assign_segments();
}

void Tiling::assign_homes() {
  // Multiples of the golden ratio that fall below any bound are as evenly spaced as can be.
  const auto fraction = [](size_t index) { return index * 0x9e3779b97f4a7c15; };
  by_home_.resize(tiles_.size());
  std::iota(by_home_.begin(), by_home_.end(), 0);
  std::sort(by_home_.begin(), by_home_.end(), [&](size_t a, size_t b) { return fraction(a) < fraction(b); });
  for (size_t rank = 0; rank < tiles_.size(); ++rank) {
    Entry& tile = tiles_[by_home_[rank]];
    tile.rank = rank;
    tile.home = std::exchange(total_room_, total_room_ + tile.room);
  }
}

void Tiling::assign_segments() {
  // A device rounds each segment up, so many small tiles share a larger one.
  const size_t size =
      std::max(segment_tiles * largest_room_, std::min(total_room_ / wanted_tiles, 128 * MiB));
  for (size_t i = 0; i < tiles_.size(); ++i) {
    Entry& tile = tiles_[routed_ ? i : by_home_[tiles_.size() - 1 - i]];
    if (segments_.empty() || segments_.back() + tile.room > size) segments_.push_back(0);
    tile.segment = segments_.size() - 1;
    tile.segment_offset = std::exchange(segments_.back(), segments_.back() + tile.room);
  }
}

std::span<const Tiling::Entry> Tiling::tiles_of(size_t weight) const {
  return tiles().subspan(first_tiles_[weight], first_tiles_[weight + 1] - first_tiles_[weight]);
}

Tiling::Tiers Tiling::tiers(Placement placement) const {
  Tiers bytes;
  for (const Entry& tile : tiles_) {
    size_t& on_host = is_resident(tile, placement.resident_room) ? bytes.resident : bytes.disk;
    (tile.segment < placement.device_segments ? bytes.device : on_host) += tile.part.bytes();
  }
  return bytes;
}

}  // namespace noria
