#pragma once

#include "formats/encoding.h"

namespace noria {

// An F16 scale, a word of fifth bits, then 32 nibbles. The codes are 16 too large.
struct Q5_0 {
  static constexpr const char* name = "Q5_0";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 1> block_bytes{22};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::small;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    Run<Block> run{};
    run.take_nibbles(block, 6);
    run.add_fifth_bits(block.word(2));
    run.scale_around(0, block.half(0), 16);
    return run;
  }

  static void encode_block(const float* values, std::byte* block) {
    const float inverse = store_scale(extreme_of(values) / -16, block);
    std::array<uint8_t, run_values> codes{};
    for (size_t i = 0; i < run_values; ++i)
      codes[i] = static_cast<uint8_t>(std::clamp(nearest_integer(values[i] * inverse) + 16, 0, 31));
    uint32_t fifth_bits = 0;
    for (size_t i = 0; i < run_values; ++i) fifth_bits |= uint32_t{codes[i]} >> 4 << i;
    memcpy(block + 2, &fifth_bits, sizeof fifth_bits);
    store_nibbles(codes, block + 6);
  }
};

}  // namespace noria
