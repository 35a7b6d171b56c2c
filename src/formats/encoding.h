#pragma once

#include <algorithm>
#include <cmath>

#include "formats/block.h"

// Helpers for a block format's encode_block(values, block). That takes finite values of at most
// `largest_encodable`, and gives the same bytes on every processor. Its loops vectorise with any baseline
// instruction set, since they compare and sum only integers.
namespace noria {

// Past this, a scale might not fit in F16.
constexpr float largest_encodable = 1e6F;

// The value of a run that is farthest from 0.
inline float extreme_of(const float* values) {
  int32_t magnitude = 0;
  for (size_t i = 0; i < run_values; ++i)
    magnitude = std::max(magnitude, same_bits<int32_t>(values[i]) & INT32_MAX);
  int32_t positives = 0;
  for (size_t i = 0; i < run_values; ++i) positives += same_bits<int32_t>(values[i]) == magnitude ? 1 : 0;
  return positives > 0 ? same_bits<float>(magnitude) : -same_bits<float>(magnitude);
}

inline float inverse_or_zero(float scale) { return std::abs(scale) > 1e-30F ? 1 / scale : 0; }

// For a value below 2^22. Adding the constant leaves the integer in the low bits.
inline int32_t nearest_integer(float value) {
  constexpr float rounder = 0x1.8p23F;
  return same_bits<int32_t>(value + rounder) - same_bits<int32_t>(rounder);
}

// Starts a block with its scale, and returns the inverse of what was stored.
inline float store_scale(float scale, std::byte* block) {
  const uint16_t half = F16::encode(scale);
  memcpy(block, &half, sizeof half);
  return inverse_or_zero(F16::decode(block));
}

// The first half of the run goes in the low nibbles.
inline void store_nibbles(const std::array<uint8_t, run_values>& codes, std::byte* nibbles) {
  for (size_t i = 0; i < run_values / 2; ++i)
    nibbles[i] = static_cast<std::byte>((codes[i] & 15) | codes[i + run_values / 2] << 4);
}

}  // namespace noria
