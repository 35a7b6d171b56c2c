#pragma once

#include <arm_neon.h>

#include "backend/cpu/simd/byte_dot.h"

namespace noria::cpu::NORIA_ISA {

struct Simd {
  static constexpr size_t lanes = 4;
  static constexpr size_t kernel_rows = 5;
  static constexpr size_t kernel_vectors = 4;
  static constexpr size_t byte_kernel_rows = 4;

  using Floats = float32x4_t;
  using Words = uint32x4_t;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  static Words widen(const std::byte* halves) { return vmovl_u16(load_unaligned<uint16x4_t>(halves)); }

  static int16x4_t widen_bytes(const std::byte* bytes) {
    return vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(load_unaligned<uint32_t>(bytes)))));
  }

  static constexpr ByteDot byte_dot = ByteDot::signed_codes;
  static Words dot_bytes(Words codes, Words values, Words sums) {
    const int8x16_t a = vreinterpretq_s8_u32(codes);
    const int8x16_t b = vreinterpretq_s8_u32(values);
#if defined(__ARM_FEATURE_DOTPROD)
    return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sums), a, b));
#else
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sums), pairs));
#endif
  }

  static Floats pick(const std::byte* sixteen_floats, Words indices) {
    const uint8x16_t bytes = vreinterpretq_u8_u32(indices * 0x04040404 + 0x03020100);
    return vreinterpretq_f32_u8(vqtbl4q_u8(load_unaligned<uint8x16x4_t>(sixteen_floats), bytes));
  }

  static Words look_up(CodeTable table, Words indices) {
    return vreinterpretq_u32_u8(vqtbl1q_u8(same_bits<uint8x16_t>(table), vreinterpretq_u8_u32(indices)));
  }

  [[gnu::always_inline]] static void load_across(const std::byte* start, size_t stride, Words* words) {
    Floats rows[lanes];
#pragma GCC unroll 4
    for (size_t lane = 0; lane < lanes; ++lane) rows[lane] = load_unaligned<Floats>(start + lane * stride);
    transpose(rows);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) words[i] = vreinterpretq_u32_f32(rows[i]);
  }

  static Floats convert_f16(const std::byte* halves) {
    return vcvt_f32_f16(load_unaligned<float16x4_t>(halves));
  }

  [[gnu::always_inline]] static void transpose(Floats* rows) {
    const auto even01 = vreinterpretq_f64_f32(vtrn1q_f32(rows[0], rows[1]));
    const auto odd01 = vreinterpretq_f64_f32(vtrn2q_f32(rows[0], rows[1]));
    const auto even23 = vreinterpretq_f64_f32(vtrn1q_f32(rows[2], rows[3]));
    const auto odd23 = vreinterpretq_f64_f32(vtrn2q_f32(rows[2], rows[3]));
    rows[0] = vreinterpretq_f32_f64(vtrn1q_f64(even01, even23));
    rows[1] = vreinterpretq_f32_f64(vtrn1q_f64(odd01, odd23));
    rows[2] = vreinterpretq_f32_f64(vtrn2q_f64(even01, even23));
    rows[3] = vreinterpretq_f32_f64(vtrn2q_f64(odd01, odd23));
  }
};

}  // namespace noria::cpu::NORIA_ISA
