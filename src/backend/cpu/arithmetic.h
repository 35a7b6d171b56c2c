#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/vector.h"

// What a word is for each kind of format, how activations become words, and how two words are multiplied.
namespace noria::cpu::NORIA_ISA {

// Weights are decoded this many inputs at a time: a cache line of 16-bit values.
constexpr size_t chunk_inputs = run_values;

template <class Primitives>
concept MultipliesBf16 = requires(Floats vector) {
  Primitives::dot_pairs(vector, vector, vector);
};

// BF16 holds every FP8 value.
template <class Stored>
constexpr bool uses_pairs = MultipliesBf16<Simd> &&
                            (std::is_same_v<Stored, Bf16> || std::is_same_v<Stored, Fp8>);

template <size_t WordInputs, size_t BlockInputs>
struct WordLayout {
  static constexpr size_t word_inputs = WordInputs;
  static constexpr size_t chunk_words = chunk_inputs / word_inputs;
  static constexpr size_t block_inputs = BlockInputs;

  // In a block of words, those that follow the values'.
  static constexpr size_t first_extra = block_inputs / word_inputs;

  static uint32_t* word_at(PackedRows packed, size_t input) {
    return packed.words + input / block_inputs * packed.block_stride + input % block_inputs / word_inputs;
  }
};

template <bool Pairs, class Primitives = Simd>
struct FloatArithmetic : WordLayout<Pairs ? 2 : 1, Pairs ? 2 * block_words : block_words> {
  static constexpr bool grouped = false;
  static constexpr size_t kernel_rows = Simd::kernel_rows;

  static Floats multiply_add(Floats weights, Floats activations, Floats sums) {
    if constexpr (Pairs) {
      return Primitives::dot_pairs(weights, activations, sums);
    } else {
      return Primitives::fma(weights, activations, sums);
    }
  }

  // A vector of words from a row of `count` values, padded with zeros.
  static Floats words_at(const float* values, size_t input, size_t count) {
    const Floats first = load_until(values, input, count);
    if constexpr (Pairs) return Primitives::round_to_pairs(first, load_until(values, input + lanes, count));
    return first;
  }

  // Packs one row, padding its last chunk with zeros.
  template <class Stored>
  static void pack(const float* values, size_t count, PackedRows packed, size_t row) {
    for (size_t input = 0; input < round_up(count, chunk_inputs);
         input += lanes * FloatArithmetic::word_inputs) {
      store(FloatArithmetic::word_at(packed, input) + row * block_words, words_at(values, input, count));
    }
  }
};

// A grouped arithmetic sums each group of words apart, and `join` adds that to the whole under the group's
// scales. `weight(word)` gives a word of the weights' block.
template <bool Pairs>
struct ScaledArithmetic : FloatArithmetic<Pairs> {
  static constexpr bool grouped = true;
  static constexpr size_t group_words = ScaledArithmetic::chunk_words;

  template <class Weight>
  [[gnu::always_inline]] static Floats join(Floats partial, size_t group, const Weight& weight,
                                            const uint32_t* /*activations*/, Floats sums) {
    return Simd::fma(partial, weight(ScaledArithmetic::first_extra + group), sums);
  }
};

using ByteLayout = WordLayout<4, 256>;

// Writes the run with this index in its block, as words that lie `pitch` apart.
template <class Stored, class Run>
[[gnu::always_inline]] inline void store_run(const Run& run, size_t index, uint32_t* column, size_t pitch) {
  constexpr size_t groups = run_values / Stored::group_values;
  unroll<ByteLayout::chunk_words>([&](auto word) NORIA_INLINE {
    store(column + (index * ByteLayout::chunk_words + word) * pitch, same_bits<Floats>(run.codes[word]));
  });
  unroll<groups>([&](auto group) NORIA_INLINE {
    uint32_t* extras = column + (ByteLayout::first_extra + 2 * (index * groups + group)) * pitch;
    store(extras, run.scales[group]);
    store(extras + pitch, run.bases[group]);
  });
}

// Activations are rounded to bytes, with a scale for each group. After a block's values come two words for
// each group: for weights the scale and the base, and for activations the scale and the sum.
template <size_t GroupValues, Codes Kind, class Primitives = Simd>
struct ByteArithmetic : ByteLayout {
  static constexpr bool grouped = true;
  static constexpr size_t kernel_rows = Simd::byte_kernel_rows;
  static constexpr size_t group_words = GroupValues / word_inputs;

  static Floats multiply_add(Floats weights, Floats activations, Floats sums) {
    const auto codes = same_bits<Words>(weights);
    const auto values = same_bits<Words>(activations);
    if constexpr (Kind == Codes::nibbles) {
      return same_bits<Floats>(Primitives::add_byte_pairs(codes, values, same_bits<Words>(sums)));
    } else if constexpr (Kind == Codes::signed_bytes) {
      return same_bits<Floats>(Primitives::dot_signed_bytes(codes, values, same_bits<Words>(sums)));
    } else {
      return same_bits<Floats>(Primitives::dot_bytes(codes, values, same_bits<Words>(sums)));
    }
  }

  template <class Weight>
  [[gnu::always_inline]] static Floats join(Floats partial, size_t group, const Weight& weight,
                                            const uint32_t* activations, Floats sums) {
    const size_t scale = first_extra + 2 * group;
    auto integers = same_bits<Words>(partial);
    if constexpr (Kind == Codes::nibbles) integers = Primitives::join_pairs(integers);
    sums = Simd::fma(weight(scale + 1), splat_word(activations[scale + 1]), sums);
    return Simd::fma(to_floats(integers), weight(scale) * splat_word(activations[scale]), sums);
  }

  template <class Stored>
  static void pack(const float* values, size_t count, PackedRows packed, size_t row) {
    using Bytes = uint8_t __attribute__((vector_size(lanes)));
    constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
    for (size_t input = 0; input < count; input += GroupValues) {
      Floats peaks{};
      for (size_t i = input; i < input + GroupValues; i += lanes)
        peaks = maximum(peaks, maximum(load(values + i), -load(values + i)));
      const float scale = std::max(max_lanes(peaks) / 127, 0x1p-120F);
      std::array<uint8_t, GroupValues> codes{};
      Floats sums{};
      for (size_t i = 0; i < GroupValues; i += lanes) {
        const Floats shifted = Simd::fma(load(values + input + i), splat(1 / scale), splat(rounder));
        sums += shifted - rounder;
        const auto low = __builtin_convertvector(same_bits<Words>(shifted), Bytes);
        memcpy(&codes[i], &low, sizeof low);
      }
      auto* bytes = reinterpret_cast<uint8_t*>(word_at(packed, input) + row * block_words);
      for (size_t i = 0; i < GroupValues; ++i) bytes[i] = codes[value_of_code<Stored>(i)];
      uint32_t* extras = word_at(packed, round_down(input, block_inputs)) + row * block_words + first_extra +
                         2 * (input % block_inputs / GroupValues);
      extras[0] = same_bits<uint32_t>(scale);
      extras[1] = same_bits<uint32_t>(scale * sum_lanes(sums));
    }
  }
};

// Only where bytes are multiplied in pairs does the size of the codes call for different instructions.
template <class Stored>
auto arithmetic_for() {
  if constexpr (BlockFormat<Stored> || HasBands<Stored>) {
    return ByteArithmetic < Stored::group_values,
           Simd::byte_dot == ByteDot::in_pairs ? Stored::codes : Codes::small > ();
  } else if constexpr (std::is_same_v<Stored, Fp8> || std::is_same_v<Stored, Nf4>) {
    return ScaledArithmetic<uses_pairs<Stored>>();
  } else {
    return FloatArithmetic<uses_pairs<Stored>>();
  }
}

template <class Stored>
using ArithmeticFor = decltype(arithmetic_for<Stored>());

}  // namespace noria::cpu::NORIA_ISA
