#pragma once

#include "formats/block.h"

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
};

}  // namespace noria
