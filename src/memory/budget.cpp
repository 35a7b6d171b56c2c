#include "memory/budget.h"

#include <algorithm>

#include "base/mapping.h"
#include "memory/page_stream.h"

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
constexpr size_t rows_beside_pages = 768;

// Each byte of a prefix that nothing uses again is a byte more to read in every pass.
constexpr size_t idle_share = 16;

template <class Fits>
size_t longest(const Fits& fits) {
  size_t tokens = 0;
  for (size_t step = size_t{1} << 24; step >= AttentionShape::page_slots; step /= 2) {
    if (fits(tokens + step)) tokens += step;
  }
  return tokens;
}

}  // namespace

Budget::Budget(size_t bytes, Needs needs, const Both<Tiling>& tilings)
    : bytes_(bytes),
      needs_(std::move(needs)),
      tiles_{measure(tilings.dense), measure(tilings.experts)},
      window_bytes_(choose_window()) {}

Budget::Tiles Budget::measure(const Tiling& tiling) {
  return {tiling.total_room(), std::min(least_ring_tiles * tiling.largest_room(), tiling.total_room())};
}

size_t Budget::default_for(size_t available) {
  const size_t margin = std::min(std::max(available / 20, 256 * MiB), available / 4);
  return round_down(available - margin, MiB);
}

size_t Budget::floor() const { return needs_.fixed_bytes + least_rings() + row_step * needs_.row_bytes; }

size_t Budget::request_bytes(size_t tokens, size_t new_tokens) const {
  const size_t most_rows = needs_.device_rows > 0 ? needs_.device_rows : most_streaming_rows;
  return needs_.request_bytes + KvCache::bytes(needs_.kv_layers, tokens, std::min(new_tokens, most_rows)) +
         KvCache::list_bytes(needs_.kv_layers, tokens, false);
}

size_t Budget::largest_page() const {
  size_t largest = 0;
  for (const KvShape& shape : needs_.kv_layers) largest = std::max(largest, PagePool::stride(shape));
  return largest;
}

// A spilled sequence keeps two pages of each layer, and one more on its way to the disk. Windows of several
// pages take up to an eighth of the room.
size_t Budget::least_for(size_t tokens) const {
  const size_t spilled = request_bytes(2 * AttentionShape::page_slots) +
                         KvCache::list_bytes(needs_.kv_layers, tokens, true) +
                         (PageStream::windows + 1) * largest_page();
  return floor() + std::min(request_bytes(tokens), spilled + divide_up(spilled, 7));
}

size_t Budget::page_room() const {
  const size_t for_rows = std::min(request_room() / 3, rows_beside_pages * needs_.row_bytes);
  return std::max(request_room() - for_rows, std::min(request_room(), request_bytes(least_context)));
}

size_t Budget::choose_window() const {
  const size_t wanted = std::min(request_room() / (8 * PageStream::windows), Tiling::cpu_tile_bytes);
  return std::max(round_down(wanted, largest_page()), largest_page());
}

size_t Budget::spilling_rows() const {
  constexpr size_t slots = AttentionShape::page_slots;
  return std::max<size_t>(page_room() / 2 / KvCache::bytes(needs_.kv_layers, slots, slots), 1) * slots;
}

size_t Budget::idle_page_room() const {
  return std::max(page_room() / idle_share, unwanted_room(0, most_resident_rows) / 2);
}

size_t Budget::most_tokens() const {
  return longest([&](size_t tokens) { return least_for(tokens) <= bytes_; });
}

size_t Budget::tokens_in_memory() const {
  return longest([&](size_t tokens) { return request_bytes(tokens) <= page_room(); });
}

size_t Budget::pass_rows(size_t held) const {
  const bool on_device = needs_.device_rows > 0;
  const size_t free_rows = unwanted_room(held, 0) / needs_.row_bytes;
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

size_t Budget::spare_room(size_t held, size_t rows) const {
  return minus_or_zero(tile_room(held, round_up(rows, row_step)), least_rings());
}

size_t Budget::unwanted_room(size_t held, size_t rows) const {
  return minus_or_zero(tile_room(held, round_up(rows, row_step)), tiles_.dense.all + tiles_.experts.all);
}

size_t Budget::wanted_ring(Tiles tiles) const {
  return std::max(tiles.least_ring * wanted_ring_tiles / least_ring_tiles,
                  std::min(round_down(request_room() / ring_share, Mapping::huge_page), largest_ring));
}

Both<Placement> Budget::place(size_t room) const {
  const auto [dense, experts] = tiles_;
  const size_t spare = minus_or_zero(room, least_rings());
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
