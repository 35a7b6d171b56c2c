#pragma once

#include "formats/encoding.h"

namespace noria {

// An F16 scale, then 32 signed bytes.
struct Q8_0 {
  static constexpr const char* name = "Q8_0";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 1> block_bytes{34};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::signed_bytes;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    Run<Block> run{};
    run.add_bits(block, 2, 0, 8, 0);
    run.scales[0] = block.half(0);
    return run;
  }

  static void encode_block(const float* values, std::byte* block) {
    const uint16_t half = F16::encode(std::abs(extreme_of(values)) / 127);
    memcpy(block, &half, sizeof half);
    const float inverse = inverse_or_zero(F16::decode(block));
    for (size_t i = 0; i < run_values; ++i) {
      constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
      block[2 + i] = static_cast<std::byte>(
          same_bits<uint32_t>(std::clamp(values[i] * inverse, -127.0F, 127.0F) + rounder));
    }
  }
};

}  // namespace noria
