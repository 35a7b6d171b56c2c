#pragma once

#include <immintrin.h>

#include "formats/scalar.h"

namespace noria::cpu::NORIA_ISA {

struct Simd {
  static constexpr size_t lanes = 8;
  static constexpr size_t kernel_rows = 6;
  static constexpr size_t kernel_vectors = 2;

  using Floats = float __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Words widen(const std::byte* halves) {
    return same_bits<Words>(_mm256_cvtepu16_epi32(load_unaligned<__m128i>(halves)));
  }

  static Floats convert_f16(const std::byte* halves) {
    return _mm256_cvtph_ps(load_unaligned<__m128i>(halves));
  }

  [[gnu::always_inline]] static void transpose(Floats* rows) {
    Floats t[lanes];
#pragma GCC unroll 2
    for (size_t i = 0; i < lanes; i += 4) {
      const Floats low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
      const Floats high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
      const Floats low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
      const Floats high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
      t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
      t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
      t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
      t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
      rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
  }
};

}  // namespace noria::cpu::NORIA_ISA
