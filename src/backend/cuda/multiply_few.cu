// Products of a few rows, which decode the weights as they read them.

#include "backend/cuda/launch.cuh"

namespace noria::cuda {
namespace {

constexpr unsigned dot_threads = 128;
constexpr unsigned wide_load = 8;

// Values that one instruction loads.
template <class Value, size_t Count>
struct alignas(Count * sizeof(Value) < 16 ? Count * sizeof(Value) : 16) Bundle {
  Value values[Count];
};

// A block for each output. Its threads take `Width` inputs at a time.
template <class Stored, unsigned Rows, unsigned Width>
__global__ void by_outputs_kernel(Matrix input, const std::byte* weight, Matrix output) {
  using Weights = Bundle<std::byte, Width * Stored::value_bytes>;
  using Inputs = Bundle<float, Width>;
  const size_t bundles = input.columns / Width;
  const Weights* own = reinterpret_cast<const Weights*>(weight) + blockIdx.x * bundles;
  float sums[Rows] = {};
  for (size_t bundle = threadIdx.x; bundle < bundles; bundle += dot_threads) {
    const Weights stored = own[bundle];
    for (unsigned row = 0; row < Rows; ++row) {
      if (row >= input.rows) continue;
      const Inputs inputs = reinterpret_cast<const Inputs*>(input.row(row))[bundle];
      for (unsigned i = 0; i < Width; ++i) {
        sums[row] =
            fmaf(Stored::decode(stored.values + i * Stored::value_bytes), inputs.values[i], sums[row]);
      }
    }
  }
  for (unsigned row = 0; row < Rows; ++row) {
    if (row >= input.rows) continue;
    const float sum = reduce_block<dot_threads>(sums[row], Sum());
    if (threadIdx.x == 0) output.row(row)[blockIdx.x] = sum;
  }
}

constexpr unsigned strip = 32;
constexpr unsigned slices = block_threads / strip;

// A block for each strip of outputs and each row. Its threads share the inputs in slices.
template <class Stored>
__global__ void by_inputs_kernel(Matrix input, const std::byte* weight, Matrix output, bool accumulate) {
  using Value = Bundle<std::byte, Stored::value_bytes>;
  __shared__ float partial[block_threads];
  const size_t column = size_t{blockIdx.x} * strip + threadIdx.x % strip;
  float sum = 0;
  for (size_t i = threadIdx.x / strip; i < input.columns && column < output.columns; i += slices) {
    const Value stored = reinterpret_cast<const Value*>(weight)[i * output.columns + column];
    sum = fmaf(Stored::decode(stored.values), input.row(blockIdx.y)[i], sum);
  }
  partial[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= strip || column >= output.columns) return;
  for (unsigned slice = 1; slice < slices; ++slice) sum += partial[slice * strip + threadIdx.x];
  float& result = output.row(blockIdx.y)[column];
  result = accumulate ? result + sum : sum;
}

template <class Stored>
void multiply_as(const Stream& stream, Matrix input, const WeightView& weight, Matrix output,
                 bool accumulate) {
  if (weight.layout == Layout::input_major) {
    const dim3 blocks(blocks_for(output.columns, strip), blocks_for(input.rows, 1));
    return launch(stream, by_inputs_kernel<Stored>, blocks, block_threads, input, weight.planes[0], output,
                  accumulate);
  }
  auto kernel = by_outputs_kernel<Stored, few_rows, 1>;
  if (input.columns % wide_load == 0) {
    kernel = input.rows == 1 ? by_outputs_kernel<Stored, 1, wide_load>
                             : by_outputs_kernel<Stored, few_rows, wide_load>;
  }
  launch(stream, kernel, blocks_for(output.columns, 1), dot_threads, input, weight.planes[0], output);
}

}  // namespace

void multiply_few(const Stream& stream, Matrix input, const WeightView& weight, Matrix output,
                  bool accumulate) {
  weight.format.visit(
      [&](auto stored) { multiply_as<decltype(stored)>(stream, input, weight, output, accumulate); });
}

}  // namespace noria::cuda
