#pragma once

#include "formats/q4_k.h"

namespace noria {

// Like Q4_K, with 32 bytes of fifth bits before the nibbles.
struct Q5_K {
  static constexpr const char* name = "Q5_K";
  static constexpr size_t block_values = 256;
  static constexpr std::array<size_t, 1> block_bytes{176};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::small;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t index) {
    Run<Block> run{};
    run.add_bits(block, 48 + index / 2 * 32, index % 2 * 4, 4, 0);
    run.add_bits(block, 16, index, 1, 4);
    Q4_K::read_scales(block, index, run);
    return run;
  }
};

}  // namespace noria
