#pragma once

#include "formats/scalar.h"

namespace noria {

// IEEE single precision.
struct F32 {
  static constexpr const char* name = "F32";
  static constexpr size_t value_bytes = 4;

  NORIA_SHARED static float decode(const std::byte* value) { return load_unaligned<float>(value); }

  template <class Simd>
  static typename Simd::Floats decode_lanes(const std::byte* values) {
    return load_unaligned<typename Simd::Floats>(values);
  }

  NORIA_SHARED static float encode(float value) { return value; }
};

}  // namespace noria
