#include "checkpoint/weight.h"

#include <numeric>
#include <stdexcept>

namespace noria {

size_t Weight::bytes() const {
  size_t total = 0;
  for (const Extent& extent : extents) total += extent.bytes(rows);
  return total;
}

size_t Weight::row_unit() const {
  size_t unit = 1;
  for (const Extent& extent : extents) unit = std::lcm(unit, extent.rows_per_stride);
  return unit;
}

Weight Weight::row_range(size_t first, size_t count) const {
  if (first % row_unit() != 0 || first + count > rows) throw std::logic_error("bad range of a weight's rows");
  Weight range = *this;
  range.rows = count;
  for (Extent& extent : range.extents) extent.offset += extent.bytes(first);
  return range;
}

void Weight::expect_row(size_t row) const {
  const Extent& plane = extents.front();
  plane.file->expect(plane.offset + plane.bytes(row), plane.stride);
}

void Weight::read_row(size_t row, std::span<float> values) const {
  const Extent& plane = extents.front();
  std::vector<std::byte> stored(plane.stride);
  plane.file->read(plane.offset + plane.bytes(row), stored.size(), stored.data());
  format.decode(stored.data(), columns, values.data());
}

}  // namespace noria
