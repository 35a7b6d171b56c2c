#include "checkpoint/weight.h"

#include <stdexcept>

namespace noria {

size_t Weight::bytes() const {
  size_t total = 0;
  for (const Extent& extent : extents) total += extent.pitch.bytes(rows);
  return total;
}

WeightView Weight::view() const {
  WeightView shape{format, layout, rows, columns, scales, packing};
  for (size_t plane = 0; plane < extents.size(); ++plane) shape.planes.at(plane).pitch = extents[plane].pitch;
  return shape;
}

Weight Weight::row_range(size_t first, size_t count) const {
  if (first + count > rows) throw std::logic_error("bad range of a weight's rows");
  Weight range = *this;
  range.rows = count;
  for (Extent& extent : range.extents) {
    extent.offset += extent.pitch.offset_of(first);
    extent.pitch = extent.pitch.from(first);
  }
  return range;
}

size_t Weight::room() const {
  size_t total = 0;
  for (const Extent& extent : extents) total += File::room_for(extent.pitch.bytes(rows));
  return total;
}

WeightView Weight::stream(std::byte* destination) const {
  WeightView loaded = view();
  for (size_t plane = 0; plane < extents.size(); ++plane) {
    const size_t bytes = loaded.plane_bytes(plane);
    const Extent& extent = extents[plane];
    // A few scales would cost the disk a request each time, and cost the page cache next to nothing.
    if (plane > 0 && bytes <= File::block) {
      extent.file->read(extent.offset, bytes, destination);
      loaded.planes[plane].start = destination;
    } else {
      loaded.planes[plane].start = extent.file->stream(extent.offset, bytes, destination);
    }
    destination += File::room_for(bytes);
  }
  return loaded;
}

void Weight::expect_row(size_t row) const {
  for (const auto& [file, offset, pitch] : extents) file->expect(offset + pitch.offset_of(row), pitch.stride);
}

void Weight::read_row(size_t row, std::span<float> values) const {
  const Weight one = row_range(row, 1);
  WeightView loaded = one.view();
  std::vector<std::byte> stored(one.bytes());
  std::byte* next = stored.data();
  for (size_t plane = 0; plane < extents.size(); ++plane) {
    const auto& [file, offset, pitch] = one.extents[plane];
    file->read(offset, pitch.stride, next);
    loaded.planes[plane].start = next;
    next += pitch.stride;
  }
  loaded.decode_row(0, values.data());
}

}  // namespace noria
