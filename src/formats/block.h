#pragma once

#include <array>

#include "formats/f16.h"

// A block format stores small integers and their scales in blocks of a fixed size. Its decoder works on
// 32-bit words, and so serves one row on a GPU and a vector of rows on the CPU alike. It declares:
//
//   block_values    the values in a block: 32 or 256
//   block_bytes     a block's bytes in each plane
//   group_values    the values that share a scale: 16 or 32
//   codes           how large its integers get
//   decode(b, i)    the i-th Run of the block `b`, which has the members of RowBlock
namespace noria {

constexpr size_t run_values = 32;

enum class Codes {
  nibbles,       // 0 to 15
  small,         // 0 to 127
  signed_bytes,  // With no base.
};

// What each of 16 codes stands for, as four words of bytes.
using CodeTable = std::array<uint32_t, 4>;

constexpr CodeTable code_table(const std::array<int, 16>& values) {
  CodeTable table{};
  for (size_t i = 0; i < values.size(); ++i) table[i / 4] |= (values[i] & 0xffU) << (i % 4 * 8);
  return table;
}

// value = scale * code + base
template <class Block>
struct Run {
  using Words = typename Block::Words;
  using Floats = typename Block::Floats;
  static constexpr size_t words = run_values / 4;

  Words codes[words];  // A byte each.
  Floats scales[2];    // For each group.
  Floats bases[2];

  // From 16 bytes, whose low nibbles are the first half of the run.
  NORIA_SHARED void take_nibbles(const Block& block, size_t offset) {
    NORIA_UNROLL
    for (size_t i = 0; i < words; ++i) codes[i] = block.word(offset + i % 4 * 4) >> i / 4 * 4 & 0x0f0f0f0f;
  }

  // From 32 bytes: the `count` bits at `shift` in each become its code's bits from `place` up.
  NORIA_SHARED void add_bits(const Block& block, size_t offset, unsigned shift, unsigned count,
                             unsigned place) {
    const uint32_t mask = ((1U << count) - 1) * 0x01010101U << place;
    NORIA_UNROLL
    for (size_t i = 0; i < words; ++i) {
      const Words stored = block.word(offset + 4 * i);
      codes[i] |= (shift < place ? stored << (place - shift) : stored >> (shift - place)) & mask;
    }
  }

  // From one word. The product moves each of four bits to a byte of its own.
  NORIA_SHARED void add_fifth_bits(Words bits) {
    NORIA_UNROLL
    for (size_t i = 0; i < words; ++i) codes[i] |= (bits >> 4 * i & 15) * 0x02040810 & 0x10101010;
  }

  NORIA_SHARED void look_up(CodeTable table) {
    NORIA_UNROLL
    for (Words& word : codes) word = Block::look_up(table, word);
  }

  NORIA_SHARED void scale_around(size_t group, Floats scale, float zero) {
    scales[group] = scale;
    bases[group] = scale * -zero;
  }
};

template <class Stored>
concept BlockFormat = requires {
  Stored::block_values;
};

// The value of a run that each code stands for. Where a byte's nibbles are neighbours, the run's even values
// come first.
template <class Stored>
constexpr size_t value_of_code(size_t code) {
  if constexpr (requires { Stored::nibbles_alternate; }) return code % 16 * 2 + code / 16;
  return code;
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

  NORIA_SHARED Floats half(size_t offset) const { return F16::decode(planes[0] + offset); }

  NORIA_SHARED static Floats to_floats(Words integers) {
    return static_cast<float>(static_cast<int32_t>(integers));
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

}  // namespace noria
