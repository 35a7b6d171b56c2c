#include "memory/sketch.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels.h"

namespace noria {
namespace {

constexpr Format rough = Format::of<Q4_0>();
constexpr size_t alignment = 64;

// Any other tile is copied as it is.
bool is_rounded(const Weight& tile) {
  return tile.columns % run_values == 0 && tile.rows * rough.row_bytes(tile.columns) < tile.bytes();
}

size_t copy_bytes(const Weight& tile) {
  return round_up(is_rounded(tile) ? tile.rows * rough.row_bytes(tile.columns) : tile.bytes(), alignment);
}

std::vector<size_t> offsets_of(const Tiling& tiling, size_t device_room) {
  std::vector<size_t> offsets{0};
  for (size_t rank = tiling.tiles().size(); rank-- > 0;) {
    const Tiling::Entry& tile = tiling.by_home(rank);
    if (tile.home + device_room < tiling.total_room())
      offsets.push_back(offsets.back() + copy_bytes(tile.part));
  }
  return offsets;
}

}  // namespace

Sketch::Sketch(const Tiling& tiling, size_t device_room)
    : offsets_(offsets_of(tiling, device_room)),
      parts_done_(end_rank()),
      memory_(Mapping::reserve(bytes_from(0))),
      first_rank_(end_rank()) {}

void Sketch::cover_from(size_t rank) {
  for (size_t dropped = first_rank_; dropped < rank; ++dropped) parts_done_[dropped] = 0;
  first_rank_ = std::max(first_rank_, rank);  // True enough if the next line fails.
  memory_.resize(bytes_from(rank));
  first_rank_ = rank;
}

void Sketch::offer(const Tiling::Entry& entry, const Tile& tile, Backend& backend) {
  if (!covers(entry) || tile.on_device || parts_done_[entry.rank] == parts) return;
  std::atomic<uint8_t>& done = parts_done_[entry.rank];
  std::byte* room = room_of(entry);
  if (!is_rounded(entry.part)) {
    for (size_t plane = 0; plane < entry.part.extents.size(); ++plane)
      room = std::copy_n(tile.view.planes.at(plane).start, tile.view.plane_bytes(plane), room);
    done = parts;
    return;
  }
  done = 0;
  backend.run_on_host(parts, [tile, room, &done, sketch = cpu::choose_kernels().sketch](size_t part) {
    const size_t first = tile.view.rows * part / parts;
    const size_t end = tile.view.rows * (part + 1) / parts;
    sketch(tile.view.row_range(first, end - first), room + first * rough.row_bytes(tile.view.columns));
    ++done;
  });
}

std::optional<Tile> Sketch::find(const Tiling::Entry& entry) const {
  if (!covers(entry) || parts_done_[entry.rank] != parts) return std::nullopt;
  const Weight& part = entry.part;
  const std::byte* room = room_of(entry);
  if (is_rounded(part))
    return Tile{WeightView::dense(rough, part.layout, part.rows, part.columns, room), entry.first_row, {}};
  WeightView view = part.view();
  for (size_t plane = 0; plane < part.extents.size(); ++plane)
    view.planes.at(plane).start = std::exchange(room, room + view.plane_bytes(plane));
  return Tile{view, entry.first_row, {}};
}

}  // namespace noria
