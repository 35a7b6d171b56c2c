#pragma once

#include "formats/block.h"

namespace noria {

// The lower 4 bits of 256 codes, their upper 2, 16 signed scales, then an F16 factor for those. The codes are
// 32 too large.
struct Q6_K {
  static constexpr const char* name = "Q6_K";
  static constexpr size_t block_values = 256;
  static constexpr std::array<size_t, 1> block_bytes{210};
  static constexpr size_t group_values = 16;
  static constexpr Codes codes = Codes::small;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t index) {
    Run<Block> run{};
    run.add_bits(block, index / 4 * 64 + index % 2 * 32, index % 4 / 2 * 4, 4, 0);
    run.add_bits(block, 128 + index / 4 * 32, index % 4 * 2, 2, 4);
    NORIA_UNROLL
    for (size_t group = 0; group < 2; ++group) {
      const auto scale = (block.byte(192 + 2 * index + group) ^ 128) - 128;
      run.scale_around(group, block.half(208) * Block::to_floats(scale), 32);
    }
    return run;
  }
};

}  // namespace noria
