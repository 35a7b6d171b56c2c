#pragma once

#include <algorithm>
#include <numeric>

#include "formats/format.h"
#include "formats/plane.h"

namespace noria {

// Stored rows of a weight, in memory. Plane 0 holds the values; the others hold scales and the like.
struct WeightView {
  static constexpr size_t most_planes = 5;

  Format format;
  Layout layout = Layout::output_major;
  size_t rows = 0;
  size_t columns = 0;
  Scales scales;
  Packing packing{};
  std::array<Plane, most_planes> planes{};
  size_t first_column = 0;  // Of the stored ones, in a packed format.

  // Rows of a plain format that lie back to back.
  static constexpr WeightView dense(Format format, Layout layout, size_t rows, size_t columns,
                                    const std::byte* values) {
    return {format, layout, rows, columns, {}, {}, {Plane{values, {format.row_bytes(columns)}}}};
  }

  constexpr size_t plane_bytes(size_t plane) const { return planes[plane].pitch.bytes(rows); }
  constexpr size_t outputs() const { return layout == Layout::output_major ? rows : columns; }
  constexpr size_t inputs() const { return layout == Layout::output_major ? columns : rows; }

  constexpr WeightView row_range(size_t first, size_t count) const {
    WeightView range = *this;
    range.rows = count;
    for (Plane& plane : range.planes) plane = {plane.row(first), plane.pitch.from(first)};
    return range;
  }

  // Only for a plain or a packed format, and from a multiple of its column unit.
  constexpr WeightView column_range(size_t first, size_t count) const {
    WeightView range = *this;
    range.columns = count;
    if (format.is_packed()) {
      range.first_column += first;
    } else {
      range.planes[0].start += format.row_bytes(first);
    }
    return range;
  }

  // What FP8's decoded values are multiplied by at this place.
  NORIA_SHARED float scale_at(size_t row, size_t column) const {
    return Fp8::unit * scales.at(planes[1].row(row), static_cast<uint32_t>(column) / scales.columns);
  }

  void decode_row(size_t row, float* values) const;
};

// Decodes the `run_values` of a stored row that start at `column`, a multiple of that. Past its end they
// are 0. `Aligned` promises that the planes start on multiples of 16 bytes and the rows are whole runs.
template <class Stored, bool Aligned = false>
NORIA_SHARED inline void decode_run(const WeightView& weight, size_t row, size_t column, float* values) {
  if constexpr (BlockFormat<Stored>) {
    constexpr auto bytes = Stored::block_bytes;
    RowBlock block{};
    NORIA_UNROLL
    for (size_t plane = 0; plane < bytes.size(); ++plane)
      block.planes[plane] = weight.planes[plane].row(row) + column / Stored::block_values * bytes[plane];
    block.planes[0] = aligned_to < Aligned ? std::gcd(bytes[0], 16) : 1 > (block.planes[0]);
    const Run<RowBlock> run = Stored::decode(block, column % Stored::block_values / run_values);
    NORIA_UNROLL
    for (size_t i = 0; i < run_values; ++i) {
      const auto code = static_cast<int8_t>(run.codes[i / 4] >> (i % 4 * 8));
      values[value_of_code<Stored>(i)] = run.scales[i / Stored::group_values] * static_cast<float>(code) +
                                         run.bases[i / Stored::group_values];
    }
  } else if constexpr (PackedFormat<Stored>) {
    typename Stored::Row(weight, row).template decode<OneLane>(weight.first_column + column, values);
  } else {
    const std::byte* stored =
        aligned_to < Aligned ? 16 : 1 > (weight.planes[0].row(row) + column * Stored::value_bytes);
    const float scale = PlainFormat<Stored> ? 1 : weight.scale_at(row, column);
    NORIA_UNROLL
    for (size_t i = 0; i < run_values; ++i)
      values[i] = Aligned || column + i < weight.columns
                      ? scale * Stored::decode(stored + i * Stored::value_bytes)
                      : 0;
  }
}

inline void WeightView::decode_row(size_t row, float* values) const {
  format.visit([&](auto stored) {
    std::array<float, run_values> run{};
    for (size_t column = 0; column < columns; column += run_values) {
      decode_run<decltype(stored)>(*this, row, column, run.data());
      std::copy_n(run.begin(), std::min(run.size(), columns - column), values + column);
    }
  });
}

}  // namespace noria
