#pragma once

#include <array>

#include "formats/f16.h"

// A block format stores small integers and their scales in blocks of a fixed size. Its decoder works on
// 32-bit words, and so serves one row on a GPU and a vector of rows on the CPU alike. It declares:
//
//   block_values    the values in a block: 32 or 256
//   block_bytes     a block's bytes in each plane
//   decode(b, run)  one Run of the block `b`, which has the members of RowBlock
namespace noria {

constexpr size_t run_values = 32;

// value = scale * code + base
template <class Block>
struct Run {
  typename Block::Words codes[run_values / 4];  // A byte each.
  typename Block::Floats scale;
  typename Block::Floats base;
};

template <class Stored>
concept BlockFormat = requires {
  Stored::block_values;
};

// The value of a run that each code stands for. A format whose nibbles alternate gives, of each eight
// values, the even ones and then the odd ones.
template <class Stored>
constexpr size_t value_of_code(size_t code) {
  if constexpr (requires { Stored::nibbles_alternate; }) return code / 8 * 8 + code % 4 * 2 + code / 4 % 2;
  return code;
}

// What each of 16 codes stands for, as four words of bytes.
using CodeTable = std::array<uint32_t, 4>;

constexpr CodeTable code_table(const std::array<int, 16>& values) {
  CodeTable table{};
  for (size_t i = 0; i < values.size(); ++i) table[i / 4] |= (values[i] & 0xffU) << (i % 4 * 8);
  return table;
}

// One block of one row.
struct RowBlock {
  using Words = uint32_t;
  using Floats = float;

  std::array<const std::byte*, 2> planes;

  NORIA_SHARED Words word(size_t offset, size_t plane = 0) const {
    return load_unaligned<uint32_t>(planes[plane] + offset);
  }

  NORIA_SHARED Words byte(size_t offset, size_t plane = 0) const {
    return load_unaligned<uint8_t>(planes[plane] + offset);
  }

  // Replaces each byte, which is below 16, with its entry.
  NORIA_SHARED static Words look_up(CodeTable table, Words indices) {
    const uint64_t low = table[0] | uint64_t{table[1]} << 32;
    const uint64_t high = table[2] | uint64_t{table[3]} << 32;
    Words entries = 0;
    for (unsigned shift = 0; shift < 32; shift += 8) {
      const Words index = indices >> shift;
      entries |= static_cast<Words>(((index & 8) != 0 ? high : low) >> (index & 7) * 8 & 0xff) << shift;
    }
    return entries;
  }
};

constexpr uint32_t low_nibbles = 0x0f0f0f0f;

}  // namespace noria
