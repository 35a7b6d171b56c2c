#pragma once

#include "backend/cpu/many_rows.h"

// Products of floats, one of whose sides is short. Nothing is packed, since that would cost as much again.
namespace noria::cpu::NORIA_ISA {

// Some terms of the outputs of one strip.
struct FloatStrip {
  const float* left;
  size_t row_step;
  size_t term_step;
  Matrix right;  // Its rows have whole vectors.
  Matrix output;
  bool accumulate;
};

template <size_t Rows, size_t Vectors>
[[gnu::noinline]] void multiply_float_strip(const FloatStrip& strip, size_t first_row) {
  const Matrix output = strip.output.row_range(first_row, Rows);
  const auto for_each_sum = [&](const auto& visit) NORIA_INLINE {
    unroll<Rows * Vectors>([&](auto i)
                               NORIA_INLINE { visit(i, output.row(i / Vectors), i % Vectors * lanes); });
  };
  const bool whole = output.columns == Vectors * lanes;
  std::array<float, Rows * Vectors * lanes> ragged;
  const Matrix place = whole ? output : Matrix{ragged.data(), Rows, output.columns, Vectors * lanes};
  const Sums kept{strip.accumulate ? place.address : nullptr, place.stride, place.address, place.stride};
  if (!whole) {
    ragged.fill(0);
    copy_matrix(output, place);
  }
  for_each_sum([&](size_t, float* row, size_t column)
                   NORIA_INLINE { __builtin_prefetch(row + column + strip_outputs); });
  Floats sums[Rows * Vectors];
  kept.load_into<Rows, Vectors>(sums, 0);
  const float* left = strip.left + first_row * strip.row_step;
  for (size_t term = 0; term < strip.right.rows; ++term, left += strip.term_step) {
    Floats right[Vectors];
    unroll<Vectors>([&](auto i) NORIA_INLINE { right[i] = load(strip.right.row(term) + i * lanes); });
    unroll<Rows>([&](auto row) NORIA_INLINE {
      const Floats factor = splat(left[row * strip.row_step]);
      unroll<Vectors>([&](auto i) NORIA_INLINE {
        sums[row * Vectors + i] = Simd::fma(right[i], factor, sums[row * Vectors + i]);
      });
    });
  }
  kept.store_from<Rows, Vectors>(sums, 0);
  if (!whole) copy_matrix(place, output);
}

// Copies part of the right side to `room`, as whole vectors of outputs for each term.
inline Matrix stage_right(const FloatProduct& product, size_t term, size_t terms, size_t column,
                          size_t columns, float* room) {
  const Matrix staged{room, terms, columns, round_up(columns, lanes)};
  const Matrix right = product.right;
  for (size_t output = 0; output < columns; output += lanes) {
    for (size_t first = 0; first < terms; first += lanes) {
      Floats square[lanes];
      if (product.kind == FloatProduct::Kind::dots) {
        for (size_t i = 0; i < lanes; ++i) {
          square[i] =
              output + i < columns
                  ? load_until(right.row(column + output + i), term + first, term + terms) * product.scale
                  : Floats{};
        }
        Simd::transpose(square);
      } else {
        for (size_t i = 0; i < std::min(lanes, terms - first); ++i)
          square[i] = load_until(right.row(term + first + i), column + output, column + columns);
      }
      for (size_t i = 0; i < std::min(lanes, terms - first); ++i)
        store(staged.row(first + i) + output, square[i]);
    }
  }
  return staged;
}

inline void multiply_floats(const FloatProduct& product, Scratch& scratch) {
  const bool dots = product.kind == FloatProduct::Kind::dots;
  const bool turned = product.kind == FloatProduct::Kind::add_turned;
  const Matrix output = product.output;
  // Whichever side is long is walked along its rows, a few at a time, which the processor can fetch ahead.
  const size_t most_terms = dots ? staged_values / round_up(std::min(output.columns, strip_outputs), lanes)
                            : turned ? 32
                                     : staged_values / strip_outputs;
  const size_t most_rows = dots || turned ? output.rows : 4 * Simd::kernel_rows;
  const size_t row_step = turned ? 1 : product.left.stride;
  const size_t term_step = turned ? product.left.stride : 1;
  for (size_t term = 0; term < product.terms(); term += most_terms) {
    const size_t terms = std::min(most_terms, product.terms() - term);
    for (size_t first = 0; first < output.rows; first += most_rows) {
      for (size_t column = 0; column < output.columns; column += strip_outputs) {
        const size_t columns = std::min(strip_outputs, output.columns - column);
        const Matrix right = dots || columns % lanes != 0
                                 ? stage_right(product, term, terms, column, columns, scratch.staged.data())
                                 : product.right.row_range(term, terms).column_range(column, columns);
        for (size_t i = 0; turned && i < terms * Simd::kernel_vectors; ++i)
          __builtin_prefetch(right.row(i / Simd::kernel_vectors) + strip_outputs +
                             i % Simd::kernel_vectors * lanes);
        const FloatStrip strip{product.left.address + term * term_step, row_step,         term_step, right,
                               output.column_range(column, columns),    !dots || term > 0};
        const size_t end = std::min(first + most_rows, output.rows);
        for (size_t row = first; row < end; row += Simd::kernel_rows) {
          with_constant<Simd::kernel_rows>(end - row, [&](auto rows) {
            with_constant<Simd::kernel_vectors>(divide_up(columns, lanes), [&](auto vectors) {
              multiply_float_strip<decltype(rows)::value, vectors>(strip, row);
            });
          });
        }
      }
    }
  }
}

}  // namespace noria::cpu::NORIA_ISA
