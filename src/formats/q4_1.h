#pragma once

#include "formats/block.h"

namespace noria {

// An F16 scale and an F16 base, then 32 nibbles.
struct Q4_1 {
  static constexpr const char* name = "Q4_1";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 1> block_bytes{20};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::nibbles;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    Run<Block> run{};
    run.take_nibbles(block, 4);
    run.scales[0] = block.half(0);
    run.bases[0] = block.half(2);
    return run;
  }
};

}  // namespace noria
