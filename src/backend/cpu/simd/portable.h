#pragma once

#include "backend/cpu/simd/byte_dot.h"

namespace noria::cpu::NORIA_ISA {

// The primitives that the kernels are written over, in plain C++. The other headers here give the same
// ones for an instruction set, and may add those that avx512.h has for BF16.
struct Simd {
  static constexpr size_t lanes = 4;

  // The block of sums that the many-row product keeps in registers.
  static constexpr size_t kernel_rows = 2;
  static constexpr size_t kernel_vectors = 4;
  static constexpr size_t byte_kernel_rows = 2;

  using Floats = float __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));

  // a * b + c
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  // One 16-bit integer into each lane.
  static Words widen(const std::byte* halves) {
    using Narrow = uint16_t __attribute__((vector_size(8)));
    return __builtin_convertvector(load_unaligned<Narrow>(halves), Words);
  }

  // One signed byte into each 16-bit lane.
  using Halves = int16_t __attribute__((vector_size(8)));
  static Halves widen_bytes(const std::byte* bytes) {
    using Narrow = int8_t __attribute__((vector_size(4)));
    return __builtin_convertvector(load_unaligned<Narrow>(bytes), Halves);
  }

  // Adds the four products of each word's bytes to `sums`. `values` are signed, and `byte_dot` says what
  // `codes` may be. ByteDot::in_pairs needs three more functions: see avx2.h.
  static constexpr ByteDot byte_dot = ByteDot::signed_codes;
  static Words dot_bytes(Words codes, Words values, Words sums) {
    using Integers = int32_t __attribute__((vector_size(16)));
    const auto byte_at = [](Words words, unsigned shift) {
      return same_bits<Integers>(words << shift) >> 24;
    };
    for (unsigned shift = 0; shift < 32; shift += 8)
      sums += same_bits<Words>(byte_at(codes, shift) * byte_at(values, shift));
    return sums;
  }

  static Words look_up(CodeTable table, Words indices) {
    for (size_t lane = 0; lane < lanes; ++lane) indices[lane] = RowBlock::look_up(table, indices[lane]);
    return indices;
  }

  static Floats pick(const std::byte* sixteen_floats, Words indices) {
    Floats picked{};
    for (size_t lane = 0; lane < lanes; ++lane)
      picked[lane] = load_unaligned<float>(sixteen_floats + size_t{4} * indices[lane]);
    return picked;
  }

  // The four words at `start` in each of `lanes` rows, with a row in each lane.
  [[gnu::always_inline]] static void load_across(const std::byte* start, size_t stride, Words* words) {
    for (size_t i = 0; i < 4; ++i) {
      const auto word = [&](size_t lane) { return load_unaligned<uint32_t>(start + lane * stride + 4 * i); };
      words[i] = Words{word(0), word(1), word(2), word(3)};
    }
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
