#include "backend/cuda/launch.cuh"

namespace noria::cuda {
namespace {

__global__ void add_kernel(Matrix sum, Matrix addend) {
  const size_t column = thread_column();
  if (column < sum.columns)
    sum.row(blockIdx.y)[column] += addend.row(addend.rows > 1 ? blockIdx.y : 0)[column];
}

__global__ void norm_kernel(Matrix input, NormKind kind, float epsilon, const float* scale, const float* bias,
                            Matrix output) {
  const float* values = input.row(blockIdx.x);
  const auto count = static_cast<float>(input.columns);
  float mean = 0;
  if (kind == NormKind::layer) {
    for (size_t i = threadIdx.x; i < input.columns; i += block_threads) mean += values[i];
    mean = reduce_block<block_threads>(mean, Sum()) / count;
  }
  float squares = 0;
  for (size_t i = threadIdx.x; i < input.columns; i += block_threads)
    squares += (values[i] - mean) * (values[i] - mean);
  const float factor = 1 / sqrtf(reduce_block<block_threads>(squares, Sum()) / count + epsilon);
  for (size_t i = threadIdx.x; i < input.columns; i += block_threads) {
    output.row(blockIdx.x)[i] = (values[i] - mean) * factor * scale[i] + (bias != nullptr ? bias[i] : 0);
  }
}

__device__ float activated(float x, Activation activation) {
  switch (activation) {
    case Activation::silu:
      return x / (1 + expf(-x));
    case Activation::gelu_tanh:
      return x / (1 + expf(-gelu_slope * (x + gelu_cubic * x * x * x)));
    case Activation::gelu:
      return x * erfcf(-x * sqrtf(0.5F)) / 2;
    case Activation::relu:
      break;
  }
  return x < 0 ? 0 : x;
}

__global__ void activate_kernel(Matrix values, Activation activation, Matrix factors) {
  const size_t column = thread_column();
  if (column >= values.columns) return;
  float& value = values.row(blockIdx.y)[column];
  value = activated(value, activation) * (factors ? factors.row(blockIdx.y)[column] : 1);
}

__global__ void rotate_kernel(Matrix heads, size_t head_size, Matrix angles) {
  const size_t column = thread_column();
  const size_t half = angles.columns / 2;
  const size_t i = column % head_size;
  if (column >= heads.columns || i >= half) return;
  float* pair = heads.row(blockIdx.y) + column;
  const float cosine = angles.row(blockIdx.y)[i];
  const float sine = angles.row(blockIdx.y)[half + i];
  const float x = pair[0];
  const float y = pair[half];
  pair[0] = x * cosine - y * sine;
  pair[half] = y * cosine + x * sine;
}

// One thread moves a whole column, since a row may be another's source.
__global__ void keep_rows_kernel(Matrix matrix, const size_t* rows, size_t count) {
  const size_t column = thread_column();
  if (column >= matrix.columns) return;
  for (size_t row = 0; row < count; ++row) matrix.row(row)[column] = matrix.row(rows[row])[column];
}

}  // namespace

void check_kernels_run_here() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, add_kernel), "find code for this card in this build of Noria");
}

void add(const Stream& stream, Matrix sum, Matrix addend) {
  launch(stream, add_kernel, grid_over(sum.rows, sum.columns), block_threads, sum, addend);
}

void norm(const Stream& stream, Matrix input, NormKind kind, float epsilon, const float* scale,
          const float* bias, Matrix output) {
  launch(stream, norm_kernel, blocks_for(input.rows, 1), block_threads, input, kind, epsilon, scale, bias,
         output);
}

void activate(const Stream& stream, Matrix values, Activation activation, Matrix factors) {
  launch(stream, activate_kernel, grid_over(values.rows, values.columns), block_threads, values, activation,
         factors);
}

void rotate(const Stream& stream, Matrix heads, size_t head_size, Matrix angles) {
  launch(stream, rotate_kernel, grid_over(heads.rows, heads.columns), block_threads, heads, head_size,
         angles);
}

void keep_rows(const Stream& stream, Matrix matrix, const size_t* rows, size_t count) {
  launch(stream, keep_rows_kernel, blocks_for(matrix.columns), block_threads, matrix, rows, count);
}

}  // namespace noria::cuda
