#pragma once

#include <arm_neon.h>

#include "formats/scalar.h"

namespace noria::cpu::NORIA_ISA {

struct Simd {
  static constexpr size_t lanes = 4;
  static constexpr size_t kernel_rows = 5;
  static constexpr size_t kernel_vectors = 4;

  using Floats = float32x4_t;
  using Words = uint32x4_t;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  static Words widen(const std::byte* halves) { return vmovl_u16(load_unaligned<uint16x4_t>(halves)); }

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
