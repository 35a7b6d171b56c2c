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

// With all weights in memory, longer passes only fall out of the caches. Otherwise each pass costs a read,
// and with experts each of those gets only a share of the rows.
constexpr size_t most_resident_rows = 384;
constexpr size_t most_streaming_rows = 2304;

}  // namespace

Budget::Budget(size_t bytes, Needs needs, const Both<Tiling>& tilings)
    : bytes_(bytes), needs_(std::move(needs)), tiles_{measure(tilings.dense), measure(tilings.experts)} {}

Budget::Tiles Budget::measure(const Tiling& tiling) {
  return {tiling.total_room(), std::min(least_ring_tiles * tiling.largest_room(), tiling.total_room())};
}

size_t Budget::default_for(size_t available) {
  const size_t margin = std::min(std::max(available / 20, 256 * MiB), available / 4);
  return round_down(available - margin, MiB);
}

size_t Budget::floor() const {
  return needs_.fixed_bytes + tiles_.dense.least_ring + tiles_.experts.least_ring +
         row_step * needs_.row_bytes;
}

size_t Budget::request_bytes(size_t tokens, size_t new_tokens) const {
  const size_t most_rows = needs_.device_rows > 0 ? needs_.device_rows : most_streaming_rows;
  return needs_.request_bytes + KvCache::bytes(needs_.kv_layers, tokens, std::min(new_tokens, most_rows));
}

size_t Budget::most_tokens() const {
  size_t tokens = 0;
  for (size_t step = size_t{1} << 24; step >= AttentionShape::page_slots; step /= 2) {
    if (request_bytes(tokens + step) <= request_room()) tokens += step;
  }
  return tokens;
}

size_t Budget::pass_rows(size_t held) const {
  const bool on_device = needs_.device_rows > 0;
  const size_t free_rows =
      minus_or_zero(tile_room(held, 0), tiles_.dense.all + tiles_.experts.all) / needs_.row_bytes;
  if (!on_device && free_rows >= most_resident_rows)
    return tiles_.experts.all == 0 ? most_resident_rows
                                   : std::min(round_down(free_rows, row_step), most_streaming_rows);
  const size_t spare_rows = minus_or_zero(request_room(), held) / needs_.row_bytes;
  return std::min(row_step + round_down(spare_rows * 3 / 4, row_step),
                  on_device ? needs_.device_rows : most_streaming_rows);
}

size_t Budget::tile_room(size_t held, size_t rows) const {
  return minus_or_zero(bytes_, needs_.fixed_bytes + held + rows * needs_.row_bytes);
}

size_t Budget::wanted_ring(Tiles tiles) const {
  return std::max(tiles.least_ring * wanted_ring_tiles / least_ring_tiles,
                  std::min(round_down(request_room() / ring_share, Mapping::huge_page), largest_ring));
}

Both<Placement> Budget::place(size_t room) const {
  const auto [dense, experts] = tiles_;
  const size_t spare = minus_or_zero(room, dense.least_ring + experts.least_ring);
  const size_t for_experts = std::min({experts.least_ring + spare / 2, wanted_ring(experts), experts.all});
  const Placement first = place(minus_or_zero(room, for_experts), dense, needs_.device_tile_room.dense);
  return {first, place(minus_or_zero(room, first.host_room()), experts, needs_.device_tile_room.experts)};
}

Placement Budget::place(size_t room, Tiles tiles, size_t device_room) const {
  const size_t wanted = wanted_ring(tiles);
  // Tiles that never leave a device need only pass through the ring, once.
  const size_t useful = tiles.all - device_room;
  room = std::max(room, tiles.least_ring);
  if (room >= tiles.all && useful + wanted >= tiles.all) return {tiles.all, 0};
  // Whole huge pages, so that a small change in the room seldom disturbs the store.
  room = std::max(round_down(room, Mapping::huge_page), tiles.least_ring);
  const size_t resident = round_down(minus_or_zero(room, wanted), File::block);
  return {std::min(resident, useful), std::min(room, wanted)};
}

}  // namespace noria
