#pragma once

#include "formats/block.h"
#include "formats/scales.h"

namespace noria {

// 32 floats of 4 bits that share a power of two, which lies in plane 1. gpt-oss is published in it.
struct Mxfp4 {
  static constexpr const char* name = "MXFP4";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 2> block_bytes{16, 1};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::small;
  static constexpr bool nibbles_alternate = true;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    return decode(block, 0, block.byte(0, 1));
  }

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t nibbles, typename Block::Words exponent) {
    // Twice each value, plus 12.
    constexpr CodeTable table = code_table({12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0});
    Run<Block> run{};
    run.take_nibbles(block, nibbles);
    run.look_up(table);
    run.scale_around(0, power_of_two<typename Block::Floats>(exponent) * 0.5F, 12);
    return run;
  }
};

// The same values as GGUF stores them: the exponent, then the nibbles in the usual order.
struct Mxfp4Gguf {
  static constexpr const char* name = "MXFP4 (GGUF)";
  static constexpr size_t block_values = 32;
  static constexpr std::array<size_t, 1> block_bytes{17};
  static constexpr size_t group_values = 32;
  static constexpr Codes codes = Codes::small;

  template <class Block>
  NORIA_SHARED static Run<Block> decode(const Block& block, size_t /*index*/) {
    return Mxfp4::decode(block, 1, block.byte(0));
  }
};

}  // namespace noria
