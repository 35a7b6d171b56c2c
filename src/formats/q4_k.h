#pragma once

#include "formats/block.h"

namespace noria {

// An F16 factor for the scales and one for the minimums, 8 of each in 6 bits, then 256 nibbles.
struct Q4_K {
  static constexpr const char* name = "Q4_K";
  static constexpr size_t block_values = 256;
  static constexpr std::array<size_t, 1> block_bytes{144};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::nibbles;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t index) {
    Run<Block> run{};
    run.add_bits(block, 16 + index / 2 * 32, index % 2 * 4, 4, 0);
    read_scales(block, index, run);
    return run;
  }

  // The first four of each kind have a byte's low bits. The others have a nibble, and the top bits of those
  // bytes.
  template <class Block>
  NORIA_SHARED static void read_scales(const Block& block, size_t index, Run<Block>& run) {
    const auto six_bits = [&](size_t offset, unsigned nibble) {
      const auto first = block.word(offset);
      const auto four =
          index < 4 ? first : (block.word(12) >> nibble & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
      return Block::to_floats(four >> index % 4 * 8 & 63);
    };
    run.scales[0] = block.half(0) * six_bits(4, 0);
    run.bases[0] = -block.half(2) * six_bits(8, 4);
  }
};

}  // namespace noria
