#pragma once

#include <algorithm>
#include <utility>

#include NORIA_SIMD_HEADER

// For lambdas in hot loops. Unless it is inlined first, GCC even deletes one that only prefetches.
#define NORIA_INLINE __attribute__((always_inline))

// Vector helpers over the primitives of the instruction set being compiled.
namespace noria::cpu::NORIA_ISA {

using Floats = Simd::Floats;
using Words = Simd::Words;
constexpr size_t lanes = Simd::lanes;
constexpr size_t cache_line = 64;

// Calls body(0) ... body(Count - 1) with constant indices, so that arrays of vectors stay in registers.
template <size_t Count, class Body>
[[gnu::always_inline]] inline void unroll(const Body& body) {
  [&]<size_t... Index>(std::index_sequence<Index...>) NORIA_INLINE {
    (body(std::integral_constant<size_t, Index>{}), ...);
  }
  (std::make_index_sequence<Count>{});
}

// Calls body with `count`, from 1 to Most, as a constant.
template <size_t Most, class Body>
inline void with_constant(size_t count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, body);
  }
  body(std::integral_constant<size_t, Most>{});
}

inline Floats splat_word(uint32_t word) { return same_bits<Floats>(word + Words{}); }
inline Floats splat(float value) { return splat_word(same_bits<uint32_t>(value)); }

inline Floats load(const void* address) { return load_unaligned<Floats>(address); }
inline void store(void* address, Floats vector) { memcpy(address, &vector, sizeof vector); }

// Loads the values from `first` up to `end`, at most a vector of them, and pads with zeros.
inline Floats load_until(const float* row, size_t first, size_t end) {
  if (first + lanes <= end) return load(row + first);
  Floats vector{};
  if (first < end) memcpy(&vector, row + first, (end - first) * sizeof(float));
  return vector;
}

inline void store_until(float* row, size_t first, size_t end, Floats vector) {
  if (first + lanes <= end) return store(row + first, vector);
  const Floats spilled = vector;
  if (first < end) memcpy(row + first, &spilled, (end - first) * sizeof(float));
}

inline Floats lane_numbers() {
  Floats numbers{};
  for (size_t lane = 0; lane < lanes; ++lane) numbers[lane] = static_cast<float>(lane);
  return numbers;
}

inline Floats maximum(Floats a, Floats b) { return a > b ? a : b; }

// Joins the lanes as a fixed tree.
template <size_t Width = lanes / 2, class Join>
inline float reduce(Floats vector, const Join& join) {
  if constexpr (Width == 0) {
    return vector[0];
  } else {
    const Floats partner = [&]<size_t... Lane>(std::index_sequence<Lane...>) {
      return Floats{vector[Lane ^ Width]...};
    }
    (std::make_index_sequence<lanes>{});
    return reduce<Width / 2>(join(vector, partner), join);
  }
}

inline float sum_lanes(Floats vector) {
  return reduce(vector, [](Floats a, Floats b) { return a + b; });
}

inline float max_lanes(Floats vector) { return reduce(vector, maximum); }

// e^x to about one part in ten million. It is exactly 1 at 0, and exactly 0 below -87.
inline Floats exp(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  constexpr float ln2_high = 0x1.62e4p-1F;
  constexpr float ln2_low = 0x1.7f7d1cp-20F;
  const Floats bounded = x > 88.0F ? splat(88) : x;
  const Floats shifted = Simd::fma(bounded, splat(0x1.715476p0F), splat(rounder));
  const Floats twos = shifted - rounder;
  const Floats rest = Simd::fma(twos, splat(-ln2_low), Simd::fma(twos, splat(-ln2_high), bounded));
  Floats series = splat(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = Simd::fma(series, rest, splat(term));
  }
  const auto power = same_bits<Floats>((same_bits<Words>(shifted) + 127) << 23);
  return x < -87.0F ? Floats{} : series * power;
}

inline Floats silu(Floats x) { return x / (1.0F + exp(-x)); }

// limit * tanh(x / limit)
inline Floats soft_cap(Floats x, float limit) { return limit - 2 * limit / (exp(x * (2 / limit)) + 1.0F); }

inline Floats to_floats(Words integers) {
  using Integers = int32_t __attribute__((vector_size(sizeof(Words))));
  return __builtin_convertvector(same_bits<Integers>(integers), Floats);
}

[[gnu::always_inline]] inline void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

// On Zen, weights that are marked as used once come about 5% faster. Intel keeps such a line in the
// first-level cache alone, and would fetch it from memory again if it were pushed out early.
inline bool gains_from_transient_prefetch() {
#if defined(__AVX2__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace noria::cpu::NORIA_ISA
