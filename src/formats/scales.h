#pragma once

#include "formats/bf16.h"
#include "formats/f16.h"
#include "formats/f32.h"

namespace noria {

// 2 to the power of (exponent - 127), for a word or a vector of them. The least, 2^-127, counts as 0.
template <class Floats, class Words>
NORIA_SHARED inline Floats power_of_two(Words exponent) {
  return same_bits<Floats>(exponent << 23);
}

// Scales whose type and spacing each checkpoint chooses for itself.
struct Scales {
  enum class Type : uint8_t { f32, bf16, f16, exponent };
  static constexpr uint32_t all_columns = uint32_t{1} << 31;

  Type type = Type::f32;
  uint32_t columns = all_columns;  // Those that share a scale.

  constexpr size_t value_bytes() const { return type == Type::f32 ? 4 : type == Type::exponent ? 1 : 2; }

  // Neighbouring scales of a float type, from this index in a row of them.
  template <class Lanes>
  NORIA_SHARED typename Lanes::Floats lanes_at(const std::byte* row, size_t index) const {
    if (type == Type::f16) return Lanes::template load<F16>(row + 2 * index);
    return type == Type::bf16 ? Lanes::template load<Bf16>(row + 2 * index)
                              : Lanes::template load<F32>(row + 4 * index);
  }

  // The scale with this index in a row of them.
  NORIA_SHARED float at(const std::byte* row, size_t index) const {
    const std::byte* value = row + index * value_bytes();
    if (type == Type::exponent) return power_of_two<float>(uint32_t{load_unaligned<uint8_t>(value)});
    if (type == Type::f32) return F32::decode(value);
    return type == Type::bf16 ? Bf16::decode(value) : F16::decode(value);
  }
};

}  // namespace noria
