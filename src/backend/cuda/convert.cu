// Brings activations and weights into the types that cuBLAS multiplies.

#include "backend/cuda/launch.cuh"

namespace noria::cuda {
namespace {

template <class Stored>
__global__ void encode_kernel(Matrix input, std::byte* output, size_t stride, float* peaks) {
  const float* values = input.row(blockIdx.x);
  float scale = 1;
  if (peaks != nullptr) {
    float peak = 0;
    for (size_t i = threadIdx.x; i < input.columns; i += block_threads) peak = fmaxf(peak, fabsf(values[i]));
    peak = reduce_block<block_threads>(peak, Largest());
    if (threadIdx.x == 0) peaks[blockIdx.x] = peak;
    scale = ldexpf(1, fitting_exponent(peak));
  }
  auto* encoded = reinterpret_cast<decltype(Stored::encode(0))*>(output) + blockIdx.x * stride;
  for (size_t i = threadIdx.x; i < input.columns; i += block_threads)
    encoded[i] = Stored::encode(values[i] * scale);
}

// Calls visit(column, value) for this thread's share of its block's row.
template <class Stored, class Visit>
__device__ void for_each_value(const WeightView& weight, Visit visit) {
  if constexpr (PlainFormat<Stored>) {
    for (size_t i = threadIdx.x; i < weight.columns; i += block_threads)
      visit(i, weight_at<Stored>(weight, blockIdx.x, i));
  } else {
    for_each_run<Stored>(weight, blockIdx.x, [&](size_t column, const float* values) {
      NORIA_UNROLL
      for (size_t i = 0; i < run_values; ++i) {
        if (column + i < weight.columns) visit(column + i, values[i]);
      }
    });
  }
}

template <class Stored>
__global__ void peak_kernel(WeightView weight, float* result) {
  float peak = 0;
  for_each_value<Stored>(weight, [&](size_t, float value) { peak = fmaxf(peak, fabsf(value)); });
  peak = reduce_block<block_threads>(peak, Largest());
  // Floats that are not negative are ordered as their bits are.
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<unsigned*>(result), same_bits<unsigned>(peak));
}

template <class Stored>
__global__ void decode_kernel(WeightView weight, uint16_t* output, const float* peak) {
  const float scale = ldexpf(1, fitting_exponent(*peak));
  for_each_value<Stored>(weight, [&](size_t column, float value) {
    output[blockIdx.x * weight.columns + column] = F16::encode(value * scale);
  });
}

__global__ void rescale_kernel(Matrix product, const float* row_peaks, const float* weight_peak, bool undo) {
  const size_t column = thread_column();
  if (column >= product.columns) return;
  const int exponent =
      fitting_exponent(row_peaks[blockIdx.y]) + (weight_peak != nullptr ? fitting_exponent(*weight_peak) : 0);
  product.row(blockIdx.y)[column] *= ldexpf(1, undo ? -exponent : exponent);
}

template <class Stored>
void decode_as(const Stream& stream, const WeightView& weight, std::byte* output, float* peak) {
  const unsigned blocks = blocks_for(weight.rows, 1);
  stream.clear(peak, sizeof *peak);
  launch(stream, peak_kernel<Stored>, blocks, block_threads, weight, peak);
  launch(stream, decode_kernel<Stored>, blocks, block_threads, weight, reinterpret_cast<uint16_t*>(output),
         peak);
}

}  // namespace

void encode_rows(const Stream& stream, Matrix input, Format format, std::byte* output, size_t stride,
                 float* peaks) {
  auto kernel = encode_kernel<F32>;
  if (format == Format::of<Bf16>()) kernel = encode_kernel<Bf16>;
  if (format == Format::of<F16>()) kernel = encode_kernel<F16>;
  launch(stream, kernel, blocks_for(input.rows, 1), block_threads, input, output, stride, peaks);
}

void decode_to_f16(const Stream& stream, const WeightView& weight, std::byte* output, float* peak) {
  weight.format.visit([&](auto stored) { decode_as<decltype(stored)>(stream, weight, output, peak); });
}

void rescale(const Stream& stream, Matrix product, const float* row_peaks, const float* weight_peak,
             bool undo) {
  launch(stream, rescale_kernel, grid_over(product), block_threads, product, row_peaks, weight_peak, undo);
}

}  // namespace noria::cuda
