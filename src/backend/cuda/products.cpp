#include "backend/cuda/products.h"

#include "backend/cuda/kernels.h"

namespace noria::cuda {
namespace {

size_t stride_of(Operand operand) { return round_up(operand.columns, Operand::column_unit); }

}  // namespace

Products::Products(const Card& card, const Sizes& sizes, Memory& memory, const Stream& stream)
    : most_rows_(sizes.rows),
      has_bf16_(card.has_bf16),
      stream_(stream),
      panel_(memory.allocate(sizes.panel_bytes())),
      peaks_(memory.allocate((1 + sizes.rows) * sizeof(float))),
      blas_(stream, memory.allocate(Sizes::blas_bytes), Sizes::blas_bytes) {}

Format Products::packed_format(Operand operand) const {
  return operand.rows <= few_rows ? Format::of<F32>() : product_format(operand.format, has_bf16_);
}

Operand Products::pack(Matrix input, const WeightView& weight, const Buffer& room) {
  const Operand operand{room.get(), input.rows, input.columns, weight.format, weight.layout};
  encode(input, operand, packed_format(operand));
  return operand;
}

void Products::encode(Matrix input, Operand operand, Format packed) {
  if (input.rows > most_rows_) throw std::logic_error("a pass has more rows than was planned");
  encode_rows(stream_, input, packed, operand.address, stride_of(operand),
              packed == Format::of<F16>() ? row_peaks() : nullptr);
}

void Products::multiply(Operand input, const WeightView& weight, size_t first_input, Matrix output) {
  const bool accumulate = first_input > 0;
  if (input.rows > few_rows) return multiply_many(input, weight, first_input, output, accumulate);
  const Matrix rows{reinterpret_cast<float*>(input.address) + first_input, input.rows, weight.inputs(),
                    stride_of(input)};
  multiply_few(stream_, rows, weight, output, accumulate);
}

void Products::multiply_back(Matrix output_gradient, WeightView weight, const Buffer& room,
                             Matrix input_gradient) {
  weight.layout = transposed(weight.layout);
  const Operand operand{room.get(), output_gradient.rows, output_gradient.columns, weight.format,
                        weight.layout};
  encode(output_gradient, operand, product_format(weight.format, has_bf16_));
  multiply_many(operand, weight, 0, input_gradient, true);
}

void Products::multiply_many(Operand input, const WeightView& weight, size_t first_input, Matrix output,
                             bool accumulate) {
  const Format packed = product_format(input.format, has_bf16_);
  const std::byte* start = input.address + packed.row_bytes(first_input);
  if (packed != Format::of<F16>()) return blas_.multiply(start, stride_of(input), weight, output, accumulate);

  const WeightView halves = weight.format == packed ? weight : decoded(weight);
  const float* peak = weight.format == packed ? nullptr : weight_peak();
  if (accumulate) rescale(stream_, output, row_peaks(), peak, false);
  blas_.multiply(start, stride_of(input), halves, output, accumulate);
  rescale(stream_, output, row_peaks(), peak, true);
}

void Products::multiply_heads(Heads input, const WeightView& weight, HeadWeights weights, Heads output) {
  const bool plain = weight.format.is_plain();
  cuda::multiply_heads(stream_, input, plain ? weight : decoded(weight), plain ? nullptr : weight_peak(),
                       weights, output);
}

WeightView Products::decoded(const WeightView& weight) {
  decode_to_f16(stream_, weight, panel_.get(), weight_peak());
  return WeightView::dense(Format::of<F16>(), weight.layout, weight.rows, weight.columns, panel_.get());
}

}  // namespace noria::cuda
