#pragma once

#include "formats/f16.h"

namespace noria::cpu::NORIA_ISA {

// The primitives that the kernels are written over, in plain C++. The other headers here give the same
// ones for an instruction set, and may add `dot_pairs` and `round_to_pairs` for BF16.
struct Simd {
  static constexpr size_t lanes = 4;

  // The block of sums that the many-row product keeps in registers.
  static constexpr size_t kernel_rows = 2;
  static constexpr size_t kernel_vectors = 4;

  using Floats = float __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));

  // a * b + c
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  // One 16-bit integer into each lane.
  static Words widen(const std::byte* halves) {
    using Halves = uint16_t __attribute__((vector_size(8)));
    return __builtin_convertvector(load_unaligned<Halves>(halves), Words);
  }

  static Floats convert_f16(const std::byte* halves) {
    return Floats{F16::decode(halves), F16::decode(halves + 2), F16::decode(halves + 4),
                  F16::decode(halves + 6)};
  }

  // Transposes `lanes` vectors, keeping every bit.
  [[gnu::always_inline]] static void transpose(Floats* rows) {
    const Floats a = rows[0];
    const Floats b = rows[1];
    const Floats c = rows[2];
    const Floats d = rows[3];
#pragma GCC unroll 4
    for (size_t i = 0; i < lanes; ++i) rows[i] = Floats{a[i], b[i], c[i], d[i]};
  }
};

}  // namespace noria::cpu::NORIA_ISA
