#pragma once

#include "backend/cpu/blocks.h"
#include "backend/cpu/few_rows.h"
#include "backend/cpu/fp8.h"
#include "backend/cpu/spans.h"
#include "backend/cpu/staging.h"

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

// Decodes to floats, and multiplies those. Where rows are few, the floats stay in the first-level cache.
inline void multiply_staged(StageRow stage_row, const Product& product, Scratch& scratch) {
  const WeightView& weight = product.weight;
  const bool few = product.output.rows <= few_rows;
  const auto multiply_part = [&](size_t output, size_t outputs, size_t input, size_t inputs) {
    outputs = std::min(outputs, product.end_output - output);
    inputs = std::min(inputs, weight.inputs() - input);
    const bool by_outputs = weight.layout == Layout::output_major;
    const size_t rows = by_outputs ? outputs : inputs;
    const size_t columns = round_up(by_outputs ? inputs : outputs, run_values);
    for (size_t row = 0; row < rows; ++row)
      stage_row(weight, (by_outputs ? output : input) + row, by_outputs ? input : output, columns,
                &scratch.staged[row * columns]);
    const auto floats = WeightView::dense(Format::of<F32>(), weight.layout, rows, columns,
                                          reinterpret_cast<const std::byte*>(scratch.staged.data()));
    const PackedRows packed{ArithmeticFor<F32>::word_at(product.input, input), product.input.block_stride};
    const Product part{packed, floats,  product.output.column_range(output, outputs),
                       0,      outputs, product.accumulate || input > 0};
    if (by_outputs) return multiply_plain<F32, Layout::output_major>(part, scratch);
    multiply_plain<F32, Layout::input_major>(part, scratch);
  };
  // Both follow the stored order.
  if (weight.layout == Layout::output_major) {
    const size_t outputs = few ? group_outputs : panel_outputs;
    for (size_t output = product.first_output; output < product.end_output; output += outputs) {
      for (size_t input = 0; input < weight.inputs(); input += 2 * block_words)
        multiply_part(output, outputs, input, 2 * block_words);
    }
  } else {
    const size_t inputs = few ? run_values : block_words;
    const size_t outputs = (few ? staged_values / 2 : staged_values) / inputs;
    for (size_t input = 0; input < weight.inputs(); input += inputs) {
      for (size_t output = product.first_output; output < product.end_output; output += outputs)
        multiply_part(output, outputs, input, inputs);
    }
  }
}

// The same sums for one row and a packed input-major weight, without keeping the floats.
template <class Stored>
[[gnu::flatten, gnu::noinline]] void multiply_one_row_by_inputs(const Product& product, Scratch& scratch) {
  constexpr size_t most_outputs = 4 * KiB;
  const WeightView& weight = product.weight;
  float* __restrict sums = scratch.staged.data();
  for (size_t output = product.first_output; output < product.end_output; output += most_outputs) {
    const size_t outputs = std::min(most_outputs, product.end_output - output);
    const size_t first = weight.first_column + output;
    std::fill_n(sums, round_up(outputs, run_values), 0.0F);
    if (product.accumulate) std::copy_n(product.output.address + output, outputs, sums);
    for (size_t input = 0; input < weight.rows; ++input) {
      const typename Stored::Row stored(weight, input);
      const Floats activation = splat_word(*ArithmeticFor<F32>::word_at(product.input, input));
      for (size_t done = 0; done < outputs; done += run_values) {
        std::array<float, run_values> values;
        stored.template decode<AllLanes>(first + done, values.data());
        unroll<run_values / lanes>([&](auto i) NORIA_INLINE {
          float* sum = sums + done + i * lanes;
          store(sum, Simd::fma(load(&values[i * lanes]), activation, load(sum)));
        });
      }
    }
    std::copy_n(sums, outputs, product.output.address + output);
  }
}

inline void multiply(const Product& product, Scratch& scratch) {
  const bool output_major = product.weight.layout == Layout::output_major;
  product.weight.format.visit([&]<class Stored>(Stored) {
    if constexpr (PlainFormat<Stored>) {
      if (output_major) return multiply_plain<Stored, Layout::output_major>(product, scratch);
      multiply_plain<Stored, Layout::input_major>(product, scratch);
    } else if (operand_format(Format::of<Stored>(), product.weight.layout) != Format::of<Stored>()) {
      if constexpr (std::is_same_v<Stored, Gptq>) {
        if (product.output.rows == 1 && !output_major)
          return multiply_one_row_by_inputs<Stored>(product, scratch);
      }
      multiply_staged(stage_row<Stored>, product, scratch);
    } else if constexpr (HasBands<Stored>) {
      multiply_spans<ArithmeticFor<Stored>>(decode_band_span<Stored>, product, scratch);
    } else if constexpr (BlockFormat<Stored>) {
      if (product.output.rows == 1) return multiply_one_row<Stored>(product);
      multiply_spans<ArithmeticFor<Stored>>(decode_block_span<Stored>, product, scratch);
    } else if constexpr (std::is_same_v<Stored, Fp8>) {
      if constexpr (uses_pairs<Stored>) {
        if (product.output.rows == 1 && product.weight.columns % run_values == 0)
          return multiply_fp8_row<Simd>(product);
      }
      multiply_spans<ArithmeticFor<Stored>>(decode_fp8_span<Simd>, product, scratch);
    } else if constexpr (std::is_same_v<Stored, Nf4>) {
      multiply_spans<ArithmeticFor<Stored>>(decode_nf4_span, product, scratch);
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
