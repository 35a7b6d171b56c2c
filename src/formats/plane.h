#pragma once

#include "base/sizes.h"
#include "formats/scalar.h"

namespace noria {

// Which axis of a matrix its stored rows run along.
enum class Layout {
  output_major,  // [outputs, inputs], as most checkpoints store it
  input_major,   // [inputs, outputs]: GPT-2, and the transposed product of any matrix
};

constexpr Layout transposed(Layout layout) {
  return layout == Layout::output_major ? Layout::input_major : Layout::output_major;
}

// How one plane of a weight, such as its values or its scales, follows the stored rows.
struct Pitch {
  // For a plane that all rows share.
  static constexpr uint32_t all_rows = uint32_t{1} << 31;

  size_t stride = 0;             // The bytes that serve one group of rows.
  uint32_t rows_per_stride = 1;  // More than 1 where rows share their scales.
  uint32_t phase = 0;            // The rows of the first group that lie before row 0.

  constexpr size_t offset_of(size_t row) const {
    return (rows_per_stride == 1 ? row : (static_cast<uint32_t>(row) + phase) / rows_per_stride) * stride;
  }

  constexpr size_t bytes(size_t rows) const { return offset_of(rows - 1) + stride; }

  // The pitch of the rows from `row` on.
  constexpr Pitch from(size_t row) const {
    return {stride, rows_per_stride, (static_cast<uint32_t>(row) + phase) % rows_per_stride};
  }
};

// A plane in memory.
struct Plane {
  const std::byte* start = nullptr;
  Pitch pitch;

  constexpr const std::byte* row(size_t index) const { return start + pitch.offset_of(index); }
};

}  // namespace noria
