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

template <unsigned Rows>
__device__ void write_sums(const float* sums, Matrix output) {
  NORIA_UNROLL
  for (unsigned row = 0; row < Rows; ++row) {
    if (row >= output.rows) continue;
    const float sum = reduce_block<dot_threads>(sums[row], Sum());
    if (threadIdx.x == 0) output.row(row)[blockIdx.x] = sum;
  }
}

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
  write_sums<Rows>(sums, output);
}

// The same for a format with scales, whose threads take a run at a time.
template <class Stored, unsigned Rows>
__global__ void by_runs_kernel(Matrix input, WeightView weight, Matrix output) {
  float sums[Rows] = {};
  for_each_run<Stored>(weight, blockIdx.x, [&](size_t column, const float* values) {
    NORIA_UNROLL
    for (unsigned row = 0; row < Rows; ++row) {
      if (row >= input.rows) continue;
      const auto inputs = *reinterpret_cast<const Bundle<float, run_values>*>(input.row(row) + column);
      NORIA_UNROLL
      for (size_t i = 0; i < run_values; ++i) {
        if (BlockFormat<Stored> || column + i < input.columns)
          sums[row] = fmaf(values[i], inputs.values[i], sums[row]);
      }
    }
  });
  write_sums<Rows>(sums, output);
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

// A block for each run of outputs and each row. Its threads share the inputs.
template <class Stored>
__global__ void runs_by_inputs_kernel(Matrix input, WeightView weight, Matrix output, bool accumulate) {
  const size_t column = blockIdx.x * run_values;
  float sums[run_values] = {};
  for (size_t row = threadIdx.x; row < weight.rows; row += dot_threads) {
    float values[run_values];
    decode_run<Stored>(weight, row, column, values);
    NORIA_UNROLL
    for (size_t i = 0; i < run_values; ++i) sums[i] = fmaf(values[i], input.row(blockIdx.y)[row], sums[i]);
  }
  __shared__ float partial[dot_threads][run_values + 1];
  NORIA_UNROLL
  for (size_t i = 0; i < run_values; ++i) partial[threadIdx.x][i] = sums[i];
  __syncthreads();
  if (threadIdx.x >= run_values || column + threadIdx.x >= output.columns) return;
  float& result = output.row(blockIdx.y)[column + threadIdx.x];
  float sum = accumulate ? result : 0;
  for (const auto& own : partial) sum += own[threadIdx.x];
  result = sum;
}

template <class Stored>
void multiply_plain(const Stream& stream, Matrix input, const WeightView& weight, Matrix output,
                    bool accumulate) {
  if (weight.layout == Layout::input_major) {
    const dim3 blocks(blocks_for(output.columns, strip), blocks_for(input.rows, 1));
    return launch(stream, by_inputs_kernel<Stored>, blocks, block_threads, input, weight.planes[0].start,
                  output, accumulate);
  }
  auto kernel = by_outputs_kernel<Stored, few_rows, 1>;
  if (input.columns % wide_load == 0) {
    kernel = input.rows == 1 ? by_outputs_kernel<Stored, 1, wide_load>
                             : by_outputs_kernel<Stored, few_rows, wide_load>;
  }
  launch(stream, kernel, blocks_for(output.columns, 1), dot_threads, input, weight.planes[0].start, output);
}

template <class Stored>
void multiply_as(const Stream& stream, Matrix input, const WeightView& weight, Matrix output,
                 bool accumulate) {
  if constexpr (PlainFormat<Stored>) {
    multiply_plain<Stored>(stream, input, weight, output, accumulate);
  } else if (weight.layout == Layout::input_major) {
    const dim3 blocks(blocks_for(output.columns, run_values), blocks_for(input.rows, 1));
    launch(stream, runs_by_inputs_kernel<Stored>, blocks, dot_threads, input, weight, output, accumulate);
  } else {
    launch(stream, input.rows == 1 ? by_runs_kernel<Stored, 1> : by_runs_kernel<Stored, few_rows>,
           blocks_for(output.columns, 1), dot_threads, input, weight, output);
  }
}

// A thread for each output of each head, and for each few rows.
template <class Stored>
__global__ void heads_kernel(Heads input, WeightView weight, const float* peak, HeadWeights weights,
                             Heads output) {
  const size_t column = thread_column();
  if (column >= output.first.columns) return;
  const size_t first_row = blockIdx.z * few_rows;
  const size_t rows = min(input.first.rows - first_row, size_t{few_rows});
  const size_t first = weights.first_output + blockIdx.y * weights.step;
  float sums[few_rows] = {};
  for (size_t i = 0; i < input.first.columns; ++i) {
    const size_t own_output = first + (weights.backwards ? i : column);
    const size_t own_input = weights.backwards ? column : i;
    const float value = weight.layout == Layout::output_major
                            ? weight_at<Stored>(weight, own_output, own_input)
                            : weight_at<Stored>(weight, own_input, own_output);
    NORIA_UNROLL
    for (size_t row = 0; row < few_rows; ++row) {
      if (row < rows) sums[row] = fmaf(value, input[blockIdx.y].row(first_row + row)[i], sums[row]);
    }
  }
  const float scale = peak != nullptr ? ldexpf(1, -fitting_exponent(*peak)) : 1;
  NORIA_UNROLL
  for (size_t row = 0; row < few_rows; ++row) {
    if (row < rows) output[blockIdx.y].row(first_row + row)[column] = sums[row] * scale;
  }
}

}  // namespace

void multiply_few(const Stream& stream, Matrix input, const WeightView& weight, Matrix output,
                  bool accumulate) {
  weight.format.visit(
      [&](auto stored) { multiply_as<decltype(stored)>(stream, input, weight, output, accumulate); });
}

void multiply_heads(const Stream& stream, Heads input, const WeightView& weight, const float* peak,
                    HeadWeights weights, Heads output) {
  auto kernel = heads_kernel<F32>;
  if (weight.format == Format::of<Bf16>()) kernel = heads_kernel<Bf16>;
  if (weight.format == Format::of<F16>()) kernel = heads_kernel<F16>;
  const dim3 blocks(blocks_for(output.first.columns, dot_threads), blocks_for(input.count, 1),
                    blocks_for(input.first.rows, few_rows));
  launch(stream, kernel, blocks, dot_threads, input, weight, peak, weights, output);
}

}  // namespace noria::cuda
