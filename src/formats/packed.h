#pragma once

#include "formats/block.h"
#include "formats/plane.h"
#include "formats/scales.h"

// A packed format leaves its bits and its groups to each checkpoint. It declares a Row, made from a view and
// a stored row, whose decode<Lanes>(column, values) gives the run that starts there. Lanes is OneLane, or the
// same for a vector of neighbouring columns.
//
// One whose runs of inputs are nibbles under one scale also gets the CPU's integer dot products. It declares
// its `stored_layout`, and a Band<Lanes>, made from a view and an output, whose run(input) gives that and the
// next outputs in the lanes.
namespace noria {

template <class Stored>
concept PackedFormat = requires {
  Stored::is_packed;
};

template <class Stored>
concept HasBands = requires {
  Stored::stored_layout;
};

// What formats with bands have in common.
template <Layout Order>
struct NibbleBands {
  static constexpr Layout stored_layout = Order;
  static constexpr size_t group_values = run_values;
  static constexpr Codes codes = Codes::nibbles;
  static constexpr bool nibbles_alternate = true;
};

// The codes of a run, from four words of eight neighbouring nibbles.
template <class Lanes>
inline Run<Lanes> run_of_words(const typename Lanes::Words* words) {
  Run<Lanes> run{};
  NORIA_UNROLL
  for (size_t i = 0; i < Run<Lanes>::words; ++i) run.codes[i] = words[i % 4] >> i / 4 * 4 & 0x0f0f0f0f;
  return run;
}

struct Packing {
  uint8_t bits = 4;
  bool has_zeros = false;       // Each group has its own zero point.
  bool zeros_less_one = false;  // That is stored 1 too small.
  bool has_order = false;       // The last plane gives each input's group.
  uint8_t block_shift = 0;      // A block has 2 to this power of values.
  uint32_t groups = 1;
  float offset = 0;  // Added to scales that are themselves quantised.
};

struct OneLane {
  using Words = uint32_t;
  using Floats = float;
  static constexpr uint32_t count = 1;

  NORIA_SHARED static Words indices() { return 0; }
  NORIA_SHARED static Words splat(uint32_t word) { return word; }
  NORIA_SHARED static Floats to_floats(Words integers) { return RowBlock::to_floats(integers); }
  NORIA_SHARED static Floats pick(const std::byte* sixteen_floats, Words index) {
    return F32::decode(sixteen_floats + size_t{4} * index);
  }

  template <class Plain>
  NORIA_SHARED static Floats load(const std::byte* values) {
    return Plain::decode(values);
  }
};

// Where each of eight neighbours lies in its word.
enum class FieldOrder { natural, evens_first, pairs_swapped };

// Fields `first` and on, of those packed lowest bits first. `addend` is added to each whole word.
template <class Lanes, unsigned Bits, FieldOrder Order = FieldOrder::natural>
NORIA_SHARED inline typename Lanes::Words fields(const std::byte* packed, uint32_t first,
                                                 uint32_t addend = 0) {
  constexpr uint32_t per_word = Bits == 3 ? 8 : 32 / Bits;
  constexpr size_t word_bytes = per_word * Bits / 8;
  auto index = Lanes::indices() + first % per_word;
  typename Lanes::Words words{};
  NORIA_UNROLL
  for (uint32_t i = 0; i * per_word < Lanes::count; ++i) {
    uint32_t word = 0;
    memcpy(&word, packed + (first / per_word + i) * word_bytes, word_bytes);
    words = index >= i * per_word ? Lanes::splat(word) : words;
  }
  index %= per_word;
  if constexpr (Order == FieldOrder::evens_first) index = index / 2 + index % 2 * 4;
  if constexpr (Order == FieldOrder::pairs_swapped) index ^= 1;
  return (words + addend) >> index * Bits & ((1U << Bits) - 1);
}

// Calls body(bits as a constant, first) for each vector of a run, and stores what it returns.
template <class Lanes, unsigned Bits, unsigned... Others, class Body>
NORIA_SHARED inline void fill_run(unsigned bits, float* values, const Body& body) {
  if constexpr (sizeof...(Others) > 0) {
    if (bits != Bits) return fill_run<Lanes, Others...>(bits, values, body);
  }
  NORIA_UNROLL
  for (uint32_t first = 0; first < run_values; first += Lanes::count) {
    const typename Lanes::Floats some = body(std::integral_constant<unsigned, Bits>(), first);
    memcpy(values + first, &some, sizeof some);
  }
}

}  // namespace noria
