#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/file.h"
#include "formats/format.h"

namespace noria {

// One plane of a weight in a file: its values, its scales or the like.
struct Extent {
  std::shared_ptr<const File> file;  // Empty when only the config is known.
  size_t offset = 0;
  size_t stride = 0;           // The bytes that serve one group of rows.
  size_t rows_per_stride = 1;  // More than 1 where rows share their scales.

  size_t bytes(size_t rows) const { return divide_up(rows, rows_per_stride) * stride; }
};

// A matrix as it is stored. It says where the bytes are, and holds none of them.
struct Weight {
  Format format;
  Layout layout = Layout::output_major;
  size_t rows = 0;
  size_t columns = 0;
  std::vector<Extent> extents;

  size_t outputs() const { return view().outputs(); }
  size_t inputs() const { return view().inputs(); }
  size_t parameters() const { return rows * columns; }
  size_t bytes() const;

  // The shape alone, with no planes.
  WeightView view() const { return {format, layout, rows, columns, {}}; }

  // Row ranges start on multiples of this.
  size_t row_unit() const;
  Weight row_range(size_t first, size_t count) const;

  // Reads and decodes single rows, through the page cache. `expect_row` starts a read early.
  void expect_row(size_t row) const;
  void read_row(size_t row, std::span<float> values) const;
};

}  // namespace noria
