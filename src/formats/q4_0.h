#pragma once

#include "formats/block.h"

namespace noria {

// An F16 scale, then 32 nibbles that are 8 too large.
struct Q4_0 {
  static constexpr const char* name = "Q4_0";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 1> block_bytes{18};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::nibbles;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    Run<Block> run{};
    run.take_nibbles(block, 2);
    run.scale_around(0, block.half(0), 8);
    return run;
  }
};

}  // namespace noria
