#pragma once

// GCC 12 mistakes the deliberately undefined vectors in its own headers for uninitialised ones.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "backend/cpu/simd/byte_dot.h"

namespace noria::cpu::NORIA_ISA {

struct Simd {
  static constexpr size_t lanes = 16;
  static constexpr size_t kernel_rows = 6;
  static constexpr size_t kernel_vectors = 4;
  static constexpr size_t byte_kernel_rows = 6;

  using Floats = float __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Words widen(const std::byte* halves) {
    return same_bits<Words>(_mm512_cvtepu16_epi32(load_unaligned<__m256i>(halves)));
  }

  using Halves = int16_t __attribute__((vector_size(32)));
  static Halves widen_bytes(const std::byte* bytes) {
    return same_bits<Halves>(_mm256_cvtepi8_epi16(load_unaligned<__m128i>(bytes)));
  }

  static __m512i integers(Words words) { return same_bits<__m512i>(words); }

#if defined(__AVX512VNNI__)
  static constexpr ByteDot byte_dot = ByteDot::unsigned_codes;
  static Words dot_bytes(Words codes, Words values, Words sums) {
    return same_bits<Words>(_mm512_dpbusd_epi32(integers(sums), integers(codes), integers(values)));
  }
#else
  static constexpr ByteDot byte_dot = ByteDot::in_pairs;
  static Words dot_bytes(Words codes, Words values, Words sums) {
    return sums + join_pairs(add_byte_pairs(codes, values, Words{}));
  }

  static Words add_byte_pairs(Words codes, Words values, Words sums) {
    return same_bits<Words>(
        _mm512_add_epi16(integers(sums), _mm512_maddubs_epi16(integers(codes), integers(values))));
  }

  static Words join_pairs(Words sums) {
    return same_bits<Words>(_mm512_madd_epi16(integers(sums), _mm512_set1_epi16(1)));
  }

  static Words dot_signed_bytes(Words codes, Words values, Words sums) {
    const __m512i flipped = _mm512_mask_sub_epi8(integers(values), _mm512_movepi8_mask(integers(codes)),
                                                 __m512i{}, integers(values));
    return dot_bytes(same_bits<Words>(_mm512_abs_epi8(integers(codes))), same_bits<Words>(flipped), sums);
  }
#endif

  static Floats pick(const std::byte* sixteen_floats, Words indices) {
    return _mm512_permutexvar_ps(integers(indices), load_unaligned<__m512>(sixteen_floats));
  }

  static Words look_up(CodeTable table, Words indices) {
    return same_bits<Words>(
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(same_bits<__m128i>(table)), integers(indices)));
  }

  static Floats convert_f16(const std::byte* halves) {
    return _mm512_cvtph_ps(load_unaligned<__m256i>(halves));
  }

  // Transposes each square of four lanes in four vectors.
  [[gnu::always_inline]] static void transpose_fours(const Floats* rows, Floats* columns) {
    const Floats low01 = _mm512_unpacklo_ps(rows[0], rows[1]);
    const Floats high01 = _mm512_unpackhi_ps(rows[0], rows[1]);
    const Floats low23 = _mm512_unpacklo_ps(rows[2], rows[3]);
    const Floats high23 = _mm512_unpackhi_ps(rows[2], rows[3]);
    columns[0] = _mm512_shuffle_ps(low01, low23, 0x44);
    columns[1] = _mm512_shuffle_ps(low01, low23, 0xee);
    columns[2] = _mm512_shuffle_ps(high01, high23, 0x44);
    columns[3] = _mm512_shuffle_ps(high01, high23, 0xee);
  }

  [[gnu::always_inline]] static void load_across(const std::byte* start, size_t stride, Words* words) {
    Floats rows[4];
    Floats columns[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows[i] = _mm512_castps128_ps512(load_unaligned<__m128>(start + i * stride));
      rows[i] = _mm512_insertf32x4(rows[i], load_unaligned<__m128>(start + (i + 4) * stride), 1);
      rows[i] = _mm512_insertf32x4(rows[i], load_unaligned<__m128>(start + (i + 8) * stride), 2);
      rows[i] = _mm512_insertf32x4(rows[i], load_unaligned<__m128>(start + (i + 12) * stride), 3);
    }
    transpose_fours(rows, columns);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) words[i] = same_bits<Words>(columns[i]);
  }

  [[gnu::always_inline]] static void transpose(Floats* rows) {
    Floats t[lanes];
#pragma GCC unroll 4
    for (size_t i = 0; i < lanes; i += 4) transpose_fours(rows + i, t + i);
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

  // One signed byte into each half of each lane.
  using Pairs = int16_t __attribute__((vector_size(64)));
  static Pairs widen_to_pairs(const std::byte* bytes) {
    return same_bits<Pairs>(_mm512_cvtepi8_epi16(load_unaligned<__m256i>(bytes)));
  }

  // The lower or the upper two bytes of each word, each filling a half of it.
  static Pairs double_bytes(Words words, bool upper) {
    const auto lower = same_bits<Words>(_mm512_set4_epi32(0x0d0d0c0c, 0x09090808, 0x05050404, 0x01010000));
    return same_bits<Pairs>(
        _mm512_shuffle_epi8(integers(words), integers(upper ? lower + 0x02020202 : lower)));
  }

  static Pairs pick_halves(const std::array<uint16_t, 32>& table, Pairs indices) {
    return same_bits<Pairs>(
        _mm512_permutexvar_epi16(same_bits<__m512i>(indices), load_unaligned<__m512i>(table.data())));
  }

  static Floats round_to_pairs(Floats first, Floats second) {
    return same_bits<Floats>(_mm512_cvtne2ps_pbh(second, first));
  }
#endif
};

}  // namespace noria::cpu::NORIA_ISA
