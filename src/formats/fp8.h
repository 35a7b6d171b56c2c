#pragma once

#include <array>

#include "formats/f16.h"

namespace noria {

// E4M3: a sign, 4 bits of exponent with bias 7, and 3 of fraction, with one NaN and no infinity.
// Plane 1 holds scales that multiply it: for each block, for each row or for the whole matrix.
struct Fp8 {
  static constexpr const char* name = "FP8";
  static constexpr size_t value_bytes = 1;

  // Values are decoded in units of this, since F16's exponent has a bias that is larger by 8.
  static constexpr float unit = 256;

  NORIA_SHARED static float decode(const std::byte* value) {
    const auto half = static_cast<uint16_t>(as_f16(int32_t{load_unaligned<int8_t>(value)}));
    return F16::decode(reinterpret_cast<const std::byte*>(&half));
  }

  template <class Simd>
  static typename Simd::Floats decode_lanes(const std::byte* values) {
    const auto halves = as_f16(Simd::widen_bytes(values));
    return Simd::convert_f16(reinterpret_cast<const std::byte*>(&halves));
  }

  // Makes BF16 of halves that have a value in the low byte, and its sign on top. The NaN and the subnormals
  // are looked up, by their magnitude plus 1.
  template <class Simd>
  [[gnu::always_inline]] static typename Simd::Floats decode_pairs(typename Simd::Pairs bytes) {
    static constexpr std::array<uint16_t, 32> special{0x7fc0, 0,      0x3700, 0x3780, 0x37c0,
                                                      0x3800, 0x3820, 0x3840, 0x3860};
    const auto next = (bytes + 1) & 0x7f;
    const auto magnitude = next < 9 ? Simd::pick_halves(special, next) : (next << 4) + ((112 << 7) - 16);
    return same_bits<typename Simd::Floats>(magnitude | (bytes & INT16_MIN));
  }

 private:
  // Only a NaN has all seven bits set, so only there does adding 1 carry into the exponent's top bit.
  template <class Integers>
  NORIA_SHARED static Integers as_f16(Integers signed_bytes) {
    const Integers shifted = (signed_bytes << 7) & ~0x4000;
    return shifted | ((shifted + 0x80) & 0x4000);
  }
};

}  // namespace noria
