#pragma once

#include "formats/iq4_nl.h"

namespace noria {

// An F16 factor, the upper 2 bits of 8 scales, their lower 4, then 256 of IQ4_NL's nibbles. The scales are 32
// too large.
struct Iq4Xs {
  static constexpr const char* name = "IQ4_XS";
  static constexpr size_t block_values = 256;
  static constexpr std::array<size_t, 1> block_bytes{136};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::signed_bytes;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t index) {
    Run<Block> run{};
    constexpr CodeTable table = code_table(Iq4Nl::levels);
    run.take_nibbles(block, 8 + 16 * index);
    run.look_up(table);
    const auto scale = (block.word(4) >> 4 * index & 15) | (block.word(0) >> (16 + 2 * index) & 3) << 4;
    run.scales[0] = block.half(0) * Block::to_floats(scale - 32);
    return run;
  }
};

}  // namespace noria
