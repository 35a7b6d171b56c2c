#include "backend/cuda/launch.cuh"

namespace noria::cuda {
namespace {

__global__ void add_kernel(Matrix sum, Matrix addend) {
  const size_t column = thread_column();
  if (column < sum.columns)
    sum.row(blockIdx.y)[column] += addend.row(addend.rows > 1 ? blockIdx.y : 0)[column];
}

__global__ void norm_kernel(Heads inputs, NormKind kind, float epsilon, const float* scale, const float* bias,
                            Heads outputs) {
  const Matrix input = inputs[blockIdx.y];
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
    outputs[blockIdx.y].row(blockIdx.x)[i] =
        (values[i] - mean) * factor * (scale != nullptr ? scale[i] : 1) + (bias != nullptr ? bias[i] : 0);
  }
}

__device__ float activated(float x, float factor, Activation activation) {
  const float limit = activation.limit;
  switch (activation.kind) {
    case Activation::Kind::sigmoid:
      return factor / (1 + expf(-x));
    case Activation::Kind::silu:
      return factor * x / (1 + expf(-x));
    case Activation::Kind::gelu_tanh:
      return factor * x / (1 + expf(-gelu_slope * (x + gelu_cubic * x * x * x)));
    case Activation::Kind::gelu:
      return factor * x * erfcf(-x * sqrtf(0.5F)) / 2;
    case Activation::Kind::relu:
      return factor * (x < 0 ? 0 : x);
    case Activation::Kind::soft_cap:
      return factor * limit * tanhf(x / limit);
    case Activation::Kind::clamped_swish:
      x = x > limit ? limit : x;
      return (1 + (fabsf(factor) > limit ? copysignf(limit, factor) : factor)) * x /
             (1 + expf(-activation.slope * x));
    case Activation::Kind::identity:
      break;
  }
  return factor * x;
}

__global__ void activate_kernel(Matrix values, Activation activation, Matrix factors, Matrix output) {
  const size_t column = thread_column();
  if (column >= values.columns) return;
  const float factor = factors ? factors.row(factors.rows > 1 ? blockIdx.y : 0)[column] : 1;
  output.row(blockIdx.y)[column] = activated(values.row(blockIdx.y)[column], factor, activation);
}

__global__ void rotate_kernel(Heads heads, Pairing pairing, Matrix angles) {
  const size_t half = angles.columns / 2;
  const size_t head = thread_column() / half;
  const size_t i = thread_column() % half;
  if (head >= heads.count) return;
  float* pair = heads[head].row(blockIdx.y) + (pairing == Pairing::halves ? i : 2 * i);
  const size_t partner = pairing == Pairing::halves ? half : 1;
  const float cosine = angles.row(blockIdx.y)[i];
  const float sine = angles.row(blockIdx.y)[half + i];
  const float x = pair[0];
  const float y = pair[partner];
  pair[0] = x * cosine - y * sine;
  pair[partner] = y * cosine + x * sine;
}

__global__ void copy_heads_kernel(Heads source, Heads destination) {
  const size_t head = thread_column() / source.first.columns;
  const size_t i = thread_column() % source.first.columns;
  if (head < source.count) destination[head].row(blockIdx.y)[i] = source[head].row(blockIdx.y)[i];
}

__global__ void mix_rows_kernel(Matrix source, const Pick* picks, size_t picks_per_row, Matrix output) {
  const size_t column = thread_column();
  if (column >= output.columns) return;
  float sum = 0;
  for (size_t i = blockIdx.y * picks_per_row; i < (blockIdx.y + 1) * picks_per_row; ++i)
    sum = fmaf(source.row(picks[i].row)[column], picks[i].factor, sum);
  output.row(blockIdx.y)[column] = sum;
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
  launch(stream, add_kernel, grid_over(sum), block_threads, sum, addend);
}

void norm(const Stream& stream, Heads input, NormKind kind, float epsilon, const float* scale,
          const float* bias, Heads output) {
  const dim3 blocks(blocks_for(input.first.rows, 1), blocks_for(input.count, 1));
  launch(stream, norm_kernel, blocks, block_threads, input, kind, epsilon, scale, bias, output);
}

void activate(const Stream& stream, Matrix values, Activation activation, Matrix factors, Matrix output) {
  launch(stream, activate_kernel, grid_over(values), block_threads, values, activation, factors, output);
}

void rotate(const Stream& stream, Heads heads, Pairing pairing, Matrix angles) {
  launch(stream, rotate_kernel, grid_over(heads.column_range(0, angles.columns / 2)), block_threads, heads,
         pairing, angles);
}

void copy_heads(const Stream& stream, Heads source, Heads destination) {
  launch(stream, copy_heads_kernel, grid_over(source), block_threads, source, destination);
}

void mix_rows(const Stream& stream, Matrix source, const Pick* picks, size_t picks_per_row, Matrix output) {
  launch(stream, mix_rows_kernel, grid_over(output), block_threads, source, picks, picks_per_row, output);
}

void keep_rows(const Stream& stream, Matrix matrix, const size_t* rows, size_t count) {
  launch(stream, keep_rows_kernel, blocks_for(matrix.columns), block_threads, matrix, rows, count);
}

}  // namespace noria::cuda
