#pragma once

#include "formats/scalar.h"

namespace noria {

// The upper half of an F32.
struct Bf16 {
  static constexpr const char* name = "BF16";
  static constexpr size_t value_bytes = 2;

  NORIA_SHARED static float decode(const std::byte* value) {
    return same_bits<float>(uint32_t{load_unaligned<uint16_t>(value)} << 16);
  }

  template <class Simd>
  static typename Simd::Floats decode_lanes(const std::byte* values) {
    return same_bits<typename Simd::Floats>(Simd::widen(values) << 16);
  }

  // Rounds to nearest, ties to even.
  NORIA_SHARED static uint16_t encode(float value) {
    const auto bits = same_bits<uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return static_cast<uint16_t>(is_nan ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  }
};

}  // namespace noria
