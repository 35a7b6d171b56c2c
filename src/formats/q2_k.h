#pragma once

#include "formats/block.h"

namespace noria {

// 16 bytes that each give a group's scale and minimum, 256 codes of 2 bits, then an F16 factor for the scales
// and one for the minimums.
struct Q2_K {
  static constexpr const char* name = "Q2_K";
  static constexpr size_t block_values = 256;
  static constexpr std::array<size_t, 1> block_bytes{84};
  static constexpr size_t group_values = 16;
  static constexpr Codes codes = Codes::nibbles;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t index) {
    Run<Block> run{};
    run.add_bits(block, 16 + index / 4 * 32, index % 4 * 2, 2, 0);
    NORIA_UNROLL
    for (size_t group = 0; group < 2; ++group) {
      const auto both = block.byte(2 * index + group);
      run.scales[group] = block.half(80) * Block::to_floats(both & 15);
      run.bases[group] = -block.half(82) * Block::to_floats(both >> 4);
    }
    return run;
  }
};

}  // namespace noria
