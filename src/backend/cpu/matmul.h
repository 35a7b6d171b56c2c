#pragma once

#include "backend/cpu/few_rows.h"
#include "backend/cpu/spans.h"

// The one matrix product. Lanes hold different outputs, and each output is summed along its inputs in an
// order that only the format sets. So rows, threads, blocks and tiles can be cut anywhere without changing a
// bit.
namespace noria::cpu::NORIA_ISA {

template <class Stored, Layout Order>
void multiply_plain(const Product& product, Scratch& scratch) {
  using Source = Decoder<Stored, Order>;
  if (product.output.rows > few_rows) return multiply_many(Source(product.weight), product, scratch);
  with_constant<few_rows>(product.output.rows, [&](auto rows) {
    if constexpr (Source::output_major) {
      multiply_few_by_outputs<rows, Source>(product);
    } else {
      multiply_few_by_inputs<rows, Source>(product);
    }
  });
}

template <class Stored>
void stage_run(const WeightView& weight, size_t row, size_t column, float* values) {
  if constexpr (std::is_same_v<Stored, Fp8>) {
    if (column + run_values <= weight.columns) {
      const float scale = weight.scale_at(row, column);
      for (size_t i = 0; i < run_values; i += lanes)
        store(values + i, scale * Fp8::decode_lanes<Simd>(weight.planes[0].row(row) + column + i));
      return;
    }
  }
  decode_run<Stored>(weight, row, column, values);
}

// Input-major scales change along the sum, so such weights are first made floats.
template <class Stored>
void multiply_staged(const Product& product, Scratch& scratch) {
  const WeightView& weight = product.weight;
  for (size_t output = product.first_output; output < product.end_output; output += staged_outputs) {
    const size_t outputs = std::min(staged_outputs, product.end_output - output);
    for (size_t input = 0; input < weight.rows; input += staged_inputs) {
      const size_t inputs = std::min(staged_inputs, weight.rows - input);
      for (size_t row = 0; row < inputs; ++row) {
        for (size_t i = 0; i < outputs; i += run_values)
          stage_run<Stored>(weight, input + row, output + i, &scratch.staged[row * staged_outputs + i]);
      }
      const auto floats = WeightView::dense(Format::of<F32>(), Layout::input_major, inputs, staged_outputs,
                                            reinterpret_cast<const std::byte*>(scratch.staged.data()));
      const PackedRows packed{ArithmeticFor<F32>::word_at(product.input, input), product.input.block_stride};
      multiply_plain<F32, Layout::input_major>({packed, floats, product.output.column_range(output, outputs),
                                                0, outputs, product.accumulate || input > 0},
                                               scratch);
    }
  }
}

inline void multiply(const Product& product, Scratch& scratch) {
  const bool output_major = product.weight.layout == Layout::output_major;
  product.weight.format.visit([&]<class Stored>(Stored) {
    if constexpr (PlainFormat<Stored>) {
      if (output_major) return multiply_plain<Stored, Layout::output_major>(product, scratch);
      multiply_plain<Stored, Layout::input_major>(product, scratch);
    } else if (!output_major) {
      multiply_staged<Stored>(product, scratch);
    } else if constexpr (BlockFormat<Stored>) {
      multiply_spans<ArithmeticFor<Stored>>(decode_block_span<Stored>, product, scratch);
    } else {
      multiply_spans<ArithmeticFor<Stored>>(decode_fp8_span, product, scratch);
    }
  });
}

inline size_t block_columns(Format format) {
  return format.visit([]<class Stored>(Stored) { return ArithmeticFor<Stored>::block_inputs; });
}

inline void pack(Matrix input, Format format, PackedRows packed) {
  format.visit([&]<class Stored>(Stored) {
    for (size_t row = 0; row < input.rows; ++row)
      ArithmeticFor<Stored>::template pack<Stored>(input.row(row), input.columns, packed, row);
  });
}

}  // namespace noria::cpu::NORIA_ISA
