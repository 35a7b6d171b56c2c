#pragma once

#include "backend/cpu/arithmetic.h"

// Decodes packed formats: to bytes if they have bands, and otherwise, like any format, to floats.
namespace noria::cpu::NORIA_ISA {

// OneLane, for a vector.
struct AllLanes {
  using Words = Simd::Words;
  using Floats = Simd::Floats;
  static constexpr uint32_t count = lanes;

  static Words indices() { return __builtin_convertvector(lane_numbers(), Words); }
  static Words splat(uint32_t word) { return word + Words{}; }
  static Floats to_floats(Words integers) { return NORIA_ISA::to_floats(integers); }
  static Floats pick(const std::byte* sixteen_floats, Words indices) {
    return Simd::pick(sixteen_floats, indices);
  }

  // As Simd's, where only so many rows exist.
  [[gnu::always_inline]] static void load_across(const std::byte* start, size_t stride, size_t rows,
                                                 Words* words) {
    if (rows == lanes) [[likely]]
      return Simd::load_across(start, stride, words);
    std::array<std::byte, lanes * 16> padded{};
    for (size_t row = 0; row < rows; ++row) memcpy(&padded[row * 16], start + row * stride, 16);
    Simd::load_across(padded.data(), 16, words);
  }

  // One scale from each of some rows.
  [[gnu::always_inline]] static Floats gather_scales(Scales scales, const Plane& plane, size_t first_row,
                                                     size_t rows, size_t index) {
    std::array<std::byte, sizeof(Floats)> gathered{};
    const std::byte* scale = plane.row(first_row) + index * scales.value_bytes();
    for (size_t row = 0; row < rows; ++row, scale += plane.pitch.stride) {
      scales.value_bytes() == 2 ? memcpy(&gathered[2 * row], scale, 2) : memcpy(&gathered[4 * row], scale, 4);
    }
    return scales.lanes_at<AllLanes>(gathered.data(), 0);
  }

  template <class Plain>
  static Floats load(const std::byte* values) {
    return Plain::template decode_lanes<Simd>(values);
  }
};

template <class Stored>
[[gnu::flatten]] void decode_band_span(const WeightView& weight, size_t output, size_t input, size_t end,
                                       uint32_t* column, size_t pitch) {
  if (output >= weight.outputs()) return;  // No one keeps these lanes' sums.
  typename Stored::template Band<AllLanes, WeightView> band{weight, output};
  for (size_t index = 0; input < end; ++index, input += run_values)
    store_run<Stored>(band.run(input), index, column, pitch);
}

// `column` and `count` are whole runs.
using StageRow = void (*)(const WeightView&, size_t row, size_t column, size_t count, float* values);

template <class Stored>
[[gnu::flatten]] void stage_row(const WeightView& weight, size_t row, size_t column, size_t count,
                                float* values) {
  size_t done = 0;
  if constexpr (PackedFormat<Stored>) {
    const typename Stored::Row stored(weight, row);
    for (; done < count; done += run_values)
      stored.template decode<AllLanes>(weight.first_column + column + done, values + done);
    return;
  } else if constexpr (std::is_same_v<Stored, Fp8>) {
    for (; done < count && column + done + run_values <= weight.columns; done += run_values) {
      const float scale = weight.scale_at(row, column + done);
      for (size_t i = done; i < done + run_values; i += lanes)
        store(values + i, scale * Fp8::decode_lanes<Simd>(weight.planes[0].row(row) + column + i));
    }
  } else if constexpr (PlainFormat<Stored>) {
    for (; done < count && column + done + run_values <= weight.columns; done += run_values) {
      for (size_t i = done; i < done + run_values; i += lanes)
        store(values + i,
              AllLanes::load<Stored>(weight.planes[0].row(row) + (column + i) * Stored::value_bytes));
    }
  }
  for (; done < count; done += run_values) decode_run<Stored>(weight, row, column + done, values + done);
}

inline StageRow stager_of(Format format) {
  return format.visit([]<class Stored>(Stored) -> StageRow { return stage_row<Stored>; });
}

}  // namespace noria::cpu::NORIA_ISA
