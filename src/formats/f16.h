#pragma once

#include "formats/scalar.h"

namespace noria {

// IEEE half precision: a sign, 5 bits of exponent with bias 15, and 10 of fraction.
struct F16 {
  static constexpr const char* name = "F16";
  static constexpr size_t value_bytes = 2;

  NORIA_SHARED static float decode(const std::byte* value) {
    const uint32_t half = load_unaligned<uint16_t>(value);
    const uint32_t sign = (half & 0x8000) << 16;
    const uint32_t magnitude = half & 0x7fff;
    const uint32_t bias = magnitude >= 0x7c00 ? 2 * bias_change : bias_change;
    const auto subnormal = same_bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return same_bits<float>(sign | (magnitude < 0x400 ? subnormal : (magnitude << 13) + bias));
  }

  template <class Simd>
  static typename Simd::Floats decode_lanes(const std::byte* values) {
    return Simd::convert_f16(values);
  }

  // Rounds to nearest, ties to even.
  NORIA_SHARED static uint16_t encode(float value) {
    const auto bits = same_bits<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    uint32_t half = (magnitude - bias_change + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    if (magnitude < same_bits<uint32_t>(0x1p-14F)) {
      // Beside 0.5 a float's last place is 2^-24, the step of the subnormals, so the addition rounds.
      half = same_bits<uint32_t>(same_bits<float>(magnitude) + 0.5F) - same_bits<uint32_t>(0.5F);
    }
    if (magnitude >= same_bits<uint32_t>(0x1p16F)) half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    return static_cast<uint16_t>(((bits >> 16) & 0x8000) | half);
  }

 private:
  static constexpr uint32_t bias_change = uint32_t{127 - 15} << 23;
};

}  // namespace noria
