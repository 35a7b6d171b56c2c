#pragma once

#include "backend/cpu/many_rows.h"
#include "backend/cpu/staging.h"

// Formats with scales. Each compiles only a function that decodes a span: one block of words
// for `lanes` outputs. The products are shared by all formats with the same arithmetic.
namespace noria::cpu::NORIA_ISA {

// Writes the words of the inputs from `input` to `end`, `pitch` apart.
using DecodeSpan = void (*)(const WeightView&, size_t output, size_t input, size_t end, uint32_t* column,
                            size_t pitch);

// Its levels are not integers, so they stay floats.
[[gnu::flatten]] inline void decode_nf4_span(const WeightView& weight, size_t output, size_t input,
                                             size_t end, uint32_t* column, size_t pitch) {
  if (output >= weight.rows) return;  // No one keeps these lanes' sums.
  const size_t rows = std::min(lanes, weight.rows - output);
  const size_t runs = (end - input) / run_values;
  const size_t first = weight.first_column + input;
  const Plane& codes = weight.planes[0];
  uint32_t* scales = column + ArithmeticFor<Nf4>::first_extra * pitch;
  for (size_t lane = 0; lane < rows; ++lane) {
    const Nf4::Row row(weight, output + lane);
    for (size_t run = 0; run < runs; ++run)
      scales[run * pitch + lane] = same_bits<uint32_t>(row.scale_at(first + run * run_values));
  }
  std::array<std::byte, 16 * sizeof(float)> levels;
  memcpy(levels.data(), weight.planes[2].start, levels.size());
  for (size_t run = 0; run < runs; ++run, column += run_values * pitch) {
    Words words[4];
    AllLanes::load_across(codes.row(output) + (first + run * run_values) / 2, codes.pitch.stride, rows,
                          words);
    unroll<run_values>([&](auto i) NORIA_INLINE {
      store(column + i * pitch, Simd::pick(levels.data(), words[i / 8] >> (i % 8 ^ 1) * 4 & 15));
    });
  }
}

template <class Arithmetic>
struct SpanDecoder {
  using Math = Arithmetic;

  const WeightView& weight;
  DecodeSpan decode_span;

  size_t inputs() const { return weight.inputs(); }

  void decode(size_t output, size_t input, size_t end, uint32_t* column, size_t pitch) const {
    decode_span(weight, output, input, end, column, pitch);
  }

  void decode_panel(size_t output, size_t outputs, size_t input, size_t end, uint32_t* panel) const {
    decode_by_columns(*this, output, outputs, input, end, panel);
  }

  Patch patch(size_t output, size_t outputs, size_t input, size_t inputs) const {
    if (weight.layout == Layout::input_major) return {};
    const Plane& values = weight.planes[0];
    return {values.row(output) + weight.format.row_bytes(input), values.pitch.stride,
            std::min(outputs, minus_or_zero(weight.rows, output)), weight.format.row_bytes(inputs)};
  }
};

// Memory is fastest when read in order, so the next band is fetched that way while this one is multiplied.
template <size_t Rows, class Math>
[[gnu::noinline]] void multiply_few_spans(SpanDecoder<Math> decoder, const Product& product,
                                          Scratch& scratch) {
  const size_t span_bytes = product.weight.layout == Layout::input_major
                                ? 0
                                : group_outputs * product.weight.format.row_bytes(Math::block_inputs);
  uint32_t* panel = scratch.panel.data();
  const Matrix sums{scratch.sums.data(), Rows, group_outputs, group_outputs};
  const Sums place{sums.address, sums.stride, sums.address, sums.stride};
  for (size_t output = product.first_output; output < product.end_output; output += group_outputs) {
    const Matrix own =
        product.output.column_range(output, std::min(group_outputs, product.end_output - output));
    std::fill_n(sums.address, Rows * group_outputs, 0.0F);
    if (product.accumulate) copy_matrix(own, sums);
    const std::byte* ahead = product.weight.planes[0].row(output + group_outputs);
    for (size_t input = 0; input < decoder.inputs(); input += Math::block_inputs) {
      const size_t end = std::min(input + Math::block_inputs, decoder.inputs());
      for (size_t byte = 0; byte < span_bytes; byte += cache_line) prefetch_to_l2(ahead + byte);
      ahead += span_bytes;
      for (size_t i = 0; i < group_outputs; i += lanes)
        decoder.decode(output + i, input, end, panel + i, group_outputs);
      multiply_groups<Math, Rows, group_outputs / lanes>(
          panel, divide_up(end - input, chunk_inputs) * Math::chunk_words,
          Math::word_at(product.input, input), place, 0);
    }
    copy_matrix(sums.column_range(0, own.columns), own);
  }
}

// A line of AWQ's codes serves many bands, but its rows compete for a few cache sets. So some outputs of a
// span are copied together, and the next ones fetched.
constexpr size_t gathered_outputs = 6 * cache_line;

inline Product gather_awq(Product part, size_t output, Scratch& scratch) {
  constexpr size_t pitch = gathered_outputs / 2;
  WeightView& weight = part.weight;
  const size_t outputs = std::min(gathered_outputs, part.end_output - output);
  const size_t first = std::exchange(weight.first_column, 0) + output;
  auto* codes = reinterpret_cast<std::byte*>(scratch.staged.data());
  for (size_t row = 0; row < weight.rows; ++row) {
    const std::byte* stored = weight.planes[0].row(row) + first / 2;
    if (outputs == gathered_outputs) {
      memcpy(codes + row * pitch, stored, pitch);
    } else {
      memcpy(codes + row * pitch, stored, round_up(outputs, run_values) / 2);
    }
    for (size_t byte = pitch; byte < 2 * pitch; byte += cache_line)
      prefetch_to_l2(stored + byte + cache_line);
  }
  weight.columns = outputs;
  weight.planes[0] = {codes, {pitch}};
  weight.planes[1].start += first * weight.scales.value_bytes();
  weight.planes[2].start += first / 2;
  return {part.input, weight, part.output.column_range(output, outputs), 0, outputs, part.accumulate};
}

template <class Math>
[[gnu::noinline]] void multiply_spans(DecodeSpan decode_span, const Product& product, Scratch& scratch) {
  if (product.output.rows > few_rows)
    return multiply_many(SpanDecoder<Math>{product.weight, decode_span}, product, scratch);
  const auto multiply_few = [&](const Product& part) {
    with_constant<few_rows>(part.output.rows, [&](auto rows) {
      multiply_few_spans<rows>(SpanDecoder<Math>{part.weight, decode_span}, part, scratch);
    });
  };
  if (product.weight.layout == Layout::output_major) return multiply_few(product);
  // A span of all outputs at a time follows the stored order.
  for (size_t input = 0; input < product.weight.rows; input += Math::block_inputs) {
    Product part = product;
    part.input.words = Math::word_at(product.input, input);
    part.weight = product.weight.row_range(input, std::min(Math::block_inputs, product.weight.rows - input));
    part.accumulate = product.accumulate || input > 0;
    if (part.weight.format != Format::of<Awq>()) {
      multiply_few(part);
      continue;
    }
    for (size_t output = part.first_output; output < part.end_output; output += gathered_outputs)
      multiply_few(gather_awq(part, output, scratch));
  }
}

}  // namespace noria::cpu::NORIA_ISA
