#pragma once

#include "backend/cpu/arithmetic.h"

// Loops that do nothing but multiply or read, to find what the machine can do at best.
namespace noria::cpu::NORIA_ISA {

inline void keep_result(Floats vector) { [[maybe_unused]] const volatile float result = sum_lanes(vector); }

inline size_t exercise_arithmetic(Format format, size_t rounds) {
  return format.visit([&]<class Stored>(Stored) {
    using Math = ArithmeticFor<Stored>;
    constexpr size_t chains = Math::kernel_rows * Simd::kernel_vectors;
    const volatile float unknown = 1e-3F;
    const Floats factor = splat(unknown);
    Floats sums[chains];
    unroll<chains>([&](auto i) { sums[i] = splat(unknown); });
    for (size_t round = 0; round < rounds; ++round) {
      unroll<chains>([&](auto i) NORIA_INLINE {
        sums[i] = Math::multiply_add(sums[i], factor, Math::word_inputs > 1 ? sums[i] : factor);
      });
    }
    unroll<chains>([&](auto i) { keep_result(sums[i]); });
    return rounds * chains * lanes * Math::word_inputs * 2;
  });
}

// Several streams at once keep more reads in flight than one does.
inline void exercise_memory(const std::byte* data, size_t bytes) {
  constexpr size_t streams = 8;
  const size_t length = round_down(bytes / streams, cache_line);
  Floats sums[streams] = {};
  for (size_t offset = 0; offset < length; offset += cache_line) {
    unroll<streams>([&](auto i) { sums[i] += load(data + i * length + offset); });
  }
  unroll<streams>([&](auto i) { keep_result(sums[i]); });
}

}  // namespace noria::cpu::NORIA_ISA
