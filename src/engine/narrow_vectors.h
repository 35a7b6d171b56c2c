#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Every processor that Noria runs on has vectors of this width, so there is nothing to choose at run time.
namespace noria::narrow {

using Floats = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));
constexpr size_t lanes = sizeof(Floats) / sizeof(float);

inline Floats load(const float* address) {
  Floats values;
  std::memcpy(&values, address, sizeof values);
  return values;
}

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

// e^x for x <= 0, to two parts in ten million. It is exactly 0 below -80, which keeps denormals out.
[[gnu::always_inline]] inline Floats exp_of(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  const Floats bounded = larger(x, Floats{} - 80.0F);
  const Floats shifted = bounded * 0x1.715476p0F + rounder;
  const Floats twos = shifted - rounder;
  const Floats rest = (bounded - twos * 0x1.62e4p-1F) - twos * 0x1.7f7d1cp-20F;
  // In pairs, since one long chain of products would leave the processor waiting.
  const Floats square = rest * rest;
  const Floats high = (1.0F / 24 + rest * (1.0F / 120)) + square * (1.0F / 720 + rest * (1.0F / 5040));
  const Floats series = 1.0F + (rest + square * ((0.5F + rest * (1.0F / 6)) + square * high));
  const auto power = __builtin_bit_cast(Floats, (__builtin_bit_cast(Words, shifted) + 127) << 23);
  // The product with 0 turns an infinity into NaN, and lets either spoil the sum.
  return x > -80.0F ? series * power : x * 0.0F;
}

}  // namespace noria::narrow
