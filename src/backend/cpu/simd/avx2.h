#pragma once

#include <immintrin.h>

#include "backend/cpu/simd/byte_dot.h"

namespace noria::cpu::NORIA_ISA {

struct Simd {
  static constexpr size_t lanes = 8;
  static constexpr size_t kernel_rows = 6;
  static constexpr size_t kernel_vectors = 2;
  static constexpr size_t byte_kernel_rows = 4;

  using Floats = float __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Words widen(const std::byte* halves) {
    return same_bits<Words>(_mm256_cvtepu16_epi32(load_unaligned<__m128i>(halves)));
  }

  using Halves = int16_t __attribute__((vector_size(16)));
  static Halves widen_bytes(const std::byte* bytes) {
    return same_bits<Halves>(_mm_cvtepi8_epi16(_mm_cvtsi64_si128(load_unaligned<int64_t>(bytes))));
  }

  static __m256i integers(Words words) { return same_bits<__m256i>(words); }

#if defined(__AVXVNNI__)
  static constexpr ByteDot byte_dot = ByteDot::unsigned_codes;
  static Words dot_bytes(Words codes, Words values, Words sums) {
    return same_bits<Words>(_mm256_dpbusd_avx_epi32(integers(sums), integers(codes), integers(values)));
  }
#else
  static constexpr ByteDot byte_dot = ByteDot::in_pairs;
  static Words dot_bytes(Words codes, Words values, Words sums) {
    return sums + join_pairs(add_byte_pairs(codes, values, Words{}));
  }

  // Sums of 16 bits, which hold a whole run of nibbles.
  static Words add_byte_pairs(Words codes, Words values, Words sums) {
    return same_bits<Words>(
        _mm256_add_epi16(integers(sums), _mm256_maddubs_epi16(integers(codes), integers(values))));
  }

  static Words join_pairs(Words sums) {
    return same_bits<Words>(_mm256_madd_epi16(integers(sums), _mm256_set1_epi16(1)));
  }

  static Words dot_signed_bytes(Words codes, Words values, Words sums) {
    const __m256i flipped = _mm256_sign_epi8(integers(values), integers(codes));
    return dot_bytes(same_bits<Words>(_mm256_abs_epi8(integers(codes))), same_bits<Words>(flipped), sums);
  }
#endif

  static Floats pick(const std::byte* sixteen_floats, Words indices) {
    const Floats low = _mm256_permutevar8x32_ps(load_unaligned<__m256>(sixteen_floats), integers(indices));
    const Floats high =
        _mm256_permutevar8x32_ps(load_unaligned<__m256>(sixteen_floats + 32), integers(indices));
    return _mm256_blendv_ps(low, high, same_bits<Floats>(indices << 28));
  }

  static Words look_up(CodeTable table, Words indices) {
    return same_bits<Words>(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(same_bits<__m128i>(table)), integers(indices)));
  }

  static Floats convert_f16(const std::byte* halves) {
    return _mm256_cvtph_ps(load_unaligned<__m128i>(halves));
  }

  // Transposes each square of four lanes in four vectors.
  [[gnu::always_inline]] static void transpose_fours(const Floats* rows, Floats* columns) {
    const Floats low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
    const Floats high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const Floats low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
    const Floats high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    columns[0] = _mm256_shuffle_ps(low01, low23, 0x44);
    columns[1] = _mm256_shuffle_ps(low01, low23, 0xee);
    columns[2] = _mm256_shuffle_ps(high01, high23, 0x44);
    columns[3] = _mm256_shuffle_ps(high01, high23, 0xee);
  }

  [[gnu::always_inline]] static void load_across(const std::byte* start, size_t stride, Words* words) {
    Floats rows[4];
    Floats columns[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows[i] = _mm256_set_m128(load_unaligned<__m128>(start + (i + 4) * stride),
                                load_unaligned<__m128>(start + i * stride));
    }
    transpose_fours(rows, columns);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) words[i] = same_bits<Words>(columns[i]);
  }

  [[gnu::always_inline]] static void transpose(Floats* rows) {
    Floats t[lanes];
#pragma GCC unroll 2
    for (size_t i = 0; i < lanes; i += 4) transpose_fours(rows + i, t + i);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
      rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
  }
};

}  // namespace noria::cpu::NORIA_ISA
