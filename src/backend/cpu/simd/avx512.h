#pragma once

// GCC 12 mistakes the deliberately undefined vectors in its own headers for uninitialised ones.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "formats/scalar.h"

namespace noria::cpu::NORIA_ISA {

struct Simd {
  static constexpr size_t lanes = 16;
  static constexpr size_t kernel_rows = 6;
  static constexpr size_t kernel_vectors = 4;

  using Floats = float __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Words widen(const std::byte* halves) {
    return same_bits<Words>(_mm512_cvtepu16_epi32(load_unaligned<__m256i>(halves)));
  }

  static Floats convert_f16(const std::byte* halves) {
    return _mm512_cvtph_ps(load_unaligned<__m256i>(halves));
  }

  [[gnu::always_inline]] static void transpose(Floats* rows) {
    Floats t[lanes];
#pragma GCC unroll 4
    for (size_t i = 0; i < lanes; i += 4) {
      const Floats low01 = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
      const Floats high01 = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
      const Floats low23 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
      const Floats high23 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
      t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
      t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xee);
      t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
      t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xee);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const Floats even_top = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
      const Floats odd_top = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xdd);
      const Floats even_bottom = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
      const Floats odd_bottom = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xdd);
      rows[i] = _mm512_shuffle_f32x4(even_top, even_bottom, 0x88);
      rows[i + 4] = _mm512_shuffle_f32x4(odd_top, odd_bottom, 0x88);
      rows[i + 8] = _mm512_shuffle_f32x4(even_top, even_bottom, 0xdd);
      rows[i + 12] = _mm512_shuffle_f32x4(odd_top, odd_bottom, 0xdd);
    }
  }

#if defined(__AVX512BF16__)
  static Floats dot_pairs(Floats a, Floats b, Floats c) {
    return _mm512_dpbf16_ps(c, same_bits<__m512bh>(a), same_bits<__m512bh>(b));
  }

  static Floats round_to_pairs(Floats first, Floats second) {
    return same_bits<Floats>(_mm512_cvtne2ps_pbh(second, first));
  }
#endif
};

}  // namespace noria::cpu::NORIA_ISA
