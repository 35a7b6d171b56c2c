#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/vector.h"

// Decodes stored rows of any format to floats.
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

  template <class Plain>
  static Floats load(const std::byte* values) {
    return Plain::template decode_lanes<Simd>(values);
  }
};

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
  }
  for (; done < count; done += run_values) decode_run<Stored>(weight, row, column + done, values + done);
}

}  // namespace noria::cpu::NORIA_ISA
