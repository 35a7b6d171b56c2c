#pragma once

#include "formats/block.h"

namespace noria {

// The third bits of 256 codes, their lower 2 bits, 16 scales of 6 bits, then an F16 factor for those. The
// codes are 4 too large, and the scales 32.
struct Q3_K {
  static constexpr const char* name = "Q3_K";
  static constexpr size_t block_values = 256;
  static constexpr std::array<size_t, 1> block_bytes{110};
  static constexpr size_t group_values = 16;
  static constexpr Codes codes = Codes::nibbles;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t index) {
    Run<Block> run{};
    run.add_bits(block, 32 + index / 4 * 32, index % 4 * 2, 2, 0);
    run.add_bits(block, 0, index, 1, 2);
    NORIA_UNROLL
    for (size_t group = 0; group < 2; ++group) {
      const size_t i = 2 * index + group;
      const auto scale =
          (block.byte(96 + i % 8) >> i / 8 * 4 & 15) | (block.byte(104 + i % 4) >> i / 4 * 2 & 3) << 4;
      run.scale_around(group, block.half(108) * Block::to_floats(scale - 32), 4);
    }
    return run;
  }
};

}  // namespace noria
