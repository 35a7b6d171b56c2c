#pragma once

#include "formats/block.h"
#include "formats/scales.h"

namespace noria {

// 32 floats of 4 bits that share a power of two, which lies in plane 1. gpt-oss is published in it.
struct Mxfp4 {
  static constexpr const char* name = "MXFP4";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 2> block_bytes{16, 1};
  static constexpr bool nibbles_alternate = true;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*run*/) {
    // Twice each value, plus 12.
    constexpr CodeTable table = code_table({12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0});
    Run<Block> run;
    NORIA_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      const auto nibbles = block.word(4 * i);
      run.codes[2 * i] = Block::look_up(table, nibbles & low_nibbles);
      run.codes[2 * i + 1] = Block::look_up(table, nibbles >> 4 & low_nibbles);
    }
    run.scale = power_of_two<typename Block::Floats>(block.byte(0, 1)) * 0.5F;
    run.base = run.scale * -12.0F;
    return run;
  }
};

}  // namespace noria
