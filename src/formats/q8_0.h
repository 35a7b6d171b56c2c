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
    const float inverse = store_scale(std::abs(extreme_of(values)) / 127, block);
    std::array<int8_t, run_values> codes{};
    for (size_t i = 0; i < run_values; ++i)
      codes[i] = static_cast<int8_t>(std::clamp(nearest_integer(values[i] * inverse), -127, 127));
    memcpy(block + 2, codes.data(), codes.size());
  }
};

}  // namespace noria
