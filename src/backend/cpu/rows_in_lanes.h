#pragma once

#include "backend/cpu/arithmetic.h"

// Where a stored word is what the processor multiplies, lanes can hold rows of activations instead, and
// weights are read in place. That saves turning them, which for some dozens of rows is a large share of the
// work. Each output is summed in the same order as by the other kernels.
namespace noria::cpu::NORIA_ISA {

using LaneMath = ArithmeticFor<Bf16>;

// With more rows, turning the weights costs little.
constexpr size_t most_rows_in_lanes = 128;

constexpr size_t most_lane_outputs = 8;

// The activations of this many inputs stay in the second-level cache.
constexpr size_t lane_inputs = 8 * LaneMath::block_inputs;

inline size_t row_lanes(const Operand& operand) {
  const bool suits = uses_pairs<Bf16> && operand.format == Format::of<Bf16>() &&
                     operand.layout == Layout::output_major && operand.rows > few_rows &&
                     operand.rows <= most_rows_in_lanes && operand.columns % chunk_inputs == 0;
  return suits ? lanes : 1;
}

// Each group of `lanes` rows becomes [word][row] within its part of a block.
inline void pack_rows_in_lanes(Matrix input, PackedRows packed) {
  for (size_t first = 0; first < input.rows; first += lanes) {
    for (size_t column = 0; column < input.columns; column += lanes * LaneMath::word_inputs) {
      Floats square[lanes] = {};
      for (size_t row = first; row < std::min(first + lanes, input.rows); ++row)
        square[row - first] = LaneMath::words_at(input.row(row), column, input.columns);
      Simd::transpose(square);
      const size_t word = column % LaneMath::block_inputs / LaneMath::word_inputs;
      memcpy(LaneMath::word_at(packed, column) - word + first * block_words + word * lanes, square,
             sizeof square);
    }
  }
}

struct LaneStep {
  PackedRows activations;
  std::array<const std::byte*, most_lane_outputs> weights;
  size_t input = 0;
  size_t end = 0;
  float* sums = nullptr;  // [output][row]
  ptrdiff_t ahead = 0;    // From these weights to the ones to fetch.
};

template <size_t Outputs, size_t Vectors>
[[gnu::noinline]] void multiply_lanes(const LaneStep& step) {
  const auto place = [&](size_t i) {
    return step.sums + i / Vectors * most_rows_in_lanes + i % Vectors * lanes;
  };
  Floats sums[Outputs * Vectors];
  unroll<Outputs * Vectors>([&](auto i)
                                NORIA_INLINE { sums[i] = step.input > 0 ? load(place(i)) : Floats{}; });
  const auto weights = step.weights;
  for (size_t input = step.input; input < step.end; input += chunk_inputs) {
    const size_t first_word = input % LaneMath::block_inputs / LaneMath::word_inputs;
    const uint32_t* words = LaneMath::word_at(step.activations, input) + first_word * (lanes - 1);
    size_t offset = input * Bf16::value_bytes;
    unroll<Outputs>([&](auto output) NORIA_INLINE {
      prefetch_to_l2(weights[output] + offset + step.ahead);
      __builtin_prefetch(weights[output] + offset + cache_line);
    });
#pragma GCC unroll 2
    for (size_t word = 0; word < LaneMath::chunk_words; ++word, words += lanes, offset += sizeof(uint32_t)) {
      Floats rows[Vectors];
      unroll<Vectors>([&](auto vector)
                          NORIA_INLINE { rows[vector] = load(words + vector * lanes * block_words); });
      unroll<Outputs>([&](auto output) NORIA_INLINE {
        const Floats weight = splat_word(load_unaligned<uint32_t>(weights[output] + offset));
        unroll<Vectors>([&](auto vector) NORIA_INLINE {
          Floats& sum = sums[output * Vectors + vector];
          sum = LaneMath::multiply_add(weight, rows[vector], sum);
        });
      });
    }
  }
  unroll<Outputs * Vectors>([&](auto i) NORIA_INLINE { store(place(i), sums[i]); });
}

inline void store_turned(const float* sums, Matrix output) {
  for (size_t column = 0; column < output.columns; column += lanes) {
    for (size_t first = 0; first < output.rows; first += lanes) {
      Floats square[lanes];
      unroll<lanes>([&](auto i)
                        NORIA_INLINE { square[i] = load(sums + (column + i) * most_rows_in_lanes + first); });
      Simd::transpose(square);
      for (size_t row = first; row < std::min(first + lanes, output.rows); ++row)
        store_until(output.row(row), column, output.columns, square[row - first]);
    }
  }
}

// Takes some outputs through all rows. The registers hold 24 vectors of sums, and the squarer the faster.
inline void multiply_all_lanes(LaneStep step, size_t outputs, size_t vectors) {
  const bool by_fours = vectors % 4 == 0;
  const size_t steps = divide_up(vectors, by_fours ? 4 : 3);
  for (size_t part = 0; part < steps; ++part) {
    const size_t count = vectors * (part + 1) / steps - vectors * part / steps;
    if (by_fours) {
      outputs > 4 ? multiply_lanes<6, 4>(step) : multiply_lanes<4, 4>(step);
    } else {
      with_constant<3>(count, [&](auto constant) { multiply_lanes<most_lane_outputs, constant>(step); });
    }
    step.activations.words += count * lanes * block_words;
    step.sums += count * lanes;
  }
}

inline void multiply_rows_in_lanes(const Product& product, Scratch& scratch) {
  const size_t inputs = product.weight.columns;
  const size_t vectors = divide_up(product.output.rows, lanes);
  const size_t group = vectors % 4 == 0 ? 6 : most_lane_outputs;
  for (size_t first = product.first_output; first < product.end_output; first += panel_outputs) {
    const size_t outputs = std::min(panel_outputs, product.end_output - first);
    const auto at = [&](size_t output, size_t input) {
      return product.weight.planes[0].row(first + output) + input * Bf16::value_bytes;
    };
    for (size_t input = 0; input < inputs; input += lane_inputs) {
      for (size_t output = 0; output < outputs; output += group) {
        LaneStep step{product.input, {}, input, std::min(input + lane_inputs, inputs)};
        for (size_t i = 0; i < group; ++i) step.weights[i] = at(std::min(output + i, outputs - 1), 0);
        step.sums = &scratch.sums[output * most_rows_in_lanes];
        const std::byte* next = output + group < outputs ? at(output + group, input)
                                : step.end < inputs      ? at(0, step.end)
                                                         : at(outputs, 0);
        step.ahead = next - at(output, input);
        multiply_all_lanes(step, outputs - output, vectors);
      }
    }
    store_turned(scratch.sums.data(), product.output.column_range(first, outputs));
  }
}

}  // namespace noria::cpu::NORIA_ISA
