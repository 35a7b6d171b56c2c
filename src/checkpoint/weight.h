#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/file.h"
#include "formats/view.h"

namespace noria {

// One plane of a weight in a file: its values, its scales or the like.
struct Extent {
  std::shared_ptr<const File> file;  // Empty when only the config is known.
  size_t offset = 0;
  Pitch pitch;
};

// A matrix as it is stored. It says where the bytes are, and holds none of them.
struct Weight {
  Format format;
  Layout layout = Layout::output_major;
  size_t rows = 0;
  size_t columns = 0;
  std::vector<Extent> extents;
  Scales scales{};
  Packing packing{};
  bool whole = false;  // It is never cut into tiles.

  size_t outputs() const { return layout == Layout::output_major ? rows : columns; }
  size_t inputs() const { return layout == Layout::output_major ? columns : rows; }
  size_t parameters() const { return rows * columns; }
  size_t bytes() const;

  // With no addresses.
  WeightView view() const;

  Weight row_range(size_t first, size_t count) const;

  // Reads the planes, all but the smallest past the page cache, into `room()` bytes that are aligned to a
  // block.
  size_t room() const;
  WeightView stream(std::byte* destination) const;

  // Reads and decodes single rows, through the page cache. `expect_row` starts a read early.
  void expect_row(size_t row) const;
  void read_row(size_t row, std::span<float> values) const;
};

}  // namespace noria
