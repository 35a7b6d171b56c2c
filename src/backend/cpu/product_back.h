#pragma once

#include "backend/cpu/matmul.h"

// The product with a transposed weight. Scales then lie along the summed axis, so a weight that has them is
// decoded and multiplied as BF16 would be.
namespace noria::cpu::NORIA_ISA {

struct StagingDecoder {
  using Math = ArithmeticFor<Bf16>;
  using Staged = std::conditional_t<uses_pairs<Bf16>, Bf16, F32>;
  static_assert(Math::block_inputs * panel_outputs <= staged_values);

  const WeightView& weight;
  StageRow stage_row;
  float* room;

  size_t inputs() const { return weight.inputs(); }

  Patch patch(size_t output, size_t outputs, size_t input, size_t inputs) const {
    if (weight.layout == Layout::output_major || weight.format.is_packed() || output >= weight.columns)
      return {};
    const Plane& values = weight.planes[0];
    return {values.row(input) + weight.format.row_bytes(output), values.pitch.stride,
            std::min(inputs, minus_or_zero(weight.rows, input)),
            weight.format.row_bytes(std::max(outputs, weight.format.column_unit()))};
  }

  void decode_panel(size_t output, size_t outputs, size_t input, size_t end, uint32_t* panel) const {
    const bool by_outputs = weight.layout == Layout::output_major;
    const size_t rows = by_outputs ? outputs : end - input;
    const size_t columns = round_up(by_outputs ? end - input : outputs, run_values);
    for (size_t row = 0; row < rows; ++row)
      stage_row(weight, (by_outputs ? output : input) + row, by_outputs ? input : output, columns,
                room + row * columns);
    for (size_t i = 0; uses_pairs<Bf16> && i < rows * columns; i += 2 * lanes)
      store(room + i / 2, Math::words_at(room, i, rows * columns));
    const auto staged = WeightView::dense(Format::of<Staged>(), weight.layout, rows, columns,
                                          reinterpret_cast<const std::byte*>(room));
    if (by_outputs)
      return Decoder<Staged, Layout::output_major>(staged).decode_panel(0, outputs, 0, end - input, panel);
    Decoder<Staged, Layout::input_major>(staged).decode_panel(0, outputs, 0, end - input, panel);
  }
};

inline void multiply_back(const Product& product, Scratch& scratch) {
  if (product.weight.format.is_plain()) return multiply(product, scratch);
  multiply_many(StagingDecoder{product.weight, stager_of(product.weight.format), scratch.staged.data()},
                product, scratch);
}

}  // namespace noria::cpu::NORIA_ISA
