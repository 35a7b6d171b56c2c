#include "memory/budget.h"

#include <algorithm>

#include "base/mapping.h"
#include "memory/kv_cache.h"

namespace noria {
namespace {

// One tile is multiplied while the next is read, and one's worth may be lost where the ring wraps.
constexpr size_t least_ring_tiles = 3;

// A longer ring rides out stretches of arithmetic and a disk's hiccups, but its memory holds no weights.
constexpr size_t wanted_ring_tiles = 9;
constexpr size_t ring_share = 64;
constexpr size_t largest_ring = 512 * MiB;

// With all weights in memory, longer passes only fall out of the caches. Otherwise each pass costs a read.
constexpr size_t most_resident_rows = 384;
constexpr size_t most_streaming_rows = 2304;

}  // namespace

Budget::Budget(size_t bytes, Needs needs, const Tiling& tiling)
    : bytes_(bytes),
      needs_(std::move(needs)),
      all_tiles_(tiling.total_room()),
      least_ring_(std::min(least_ring_tiles * tiling.largest_room(), all_tiles_)) {}

size_t Budget::default_for(size_t available) {
  const size_t margin = std::min(std::max(available / 20, 256 * MiB), available / 4);
  return round_down(available - margin, MiB);
}

size_t Budget::floor() const { return needs_.fixed_bytes + least_ring_ + row_step * needs_.row_bytes; }

size_t Budget::request_bytes(size_t tokens) const {
  return needs_.request_bytes + KvCache::bytes(needs_.kv_layers, tokens);
}

size_t Budget::most_tokens() const {
  const size_t pages =
      minus_or_zero(request_room(), needs_.request_bytes) / KvCache::bytes(needs_.kv_layers, 1);
  return pages * AttentionShape::page_slots;
}

size_t Budget::pass_rows(size_t held) const {
  const bool on_device = needs_.device_rows > 0;
  if (!on_device && tile_room(held, most_resident_rows) >= all_tiles_) return most_resident_rows;
  const size_t spare_rows = minus_or_zero(request_room(), held) / needs_.row_bytes;
  return std::min(row_step + round_down(spare_rows * 3 / 4, row_step),
                  on_device ? needs_.device_rows : most_streaming_rows);
}

size_t Budget::tile_room(size_t held, size_t rows) const {
  return minus_or_zero(bytes_, needs_.fixed_bytes + held + rows * needs_.row_bytes);
}

Placement Budget::place(size_t room) const {
  const size_t wanted =
      std::max(least_ring_ * wanted_ring_tiles / least_ring_tiles,
               std::min(round_down(request_room() / ring_share, Mapping::huge_page), largest_ring));
  // Tiles that never leave a device need only pass through the ring, once.
  const size_t useful = all_tiles_ - needs_.device_tile_room;
  room = std::max(room, least_ring_);
  if (room >= all_tiles_ && useful + wanted >= all_tiles_) return {all_tiles_, 0};
  // Whole huge pages, so that a small change in the room seldom disturbs the store.
  room = std::max(round_down(room, Mapping::huge_page), least_ring_);
  const size_t resident = round_down(minus_or_zero(room, wanted), File::block);
  return {std::min(resident, useful), std::min(room, wanted)};
}

}  // namespace noria
