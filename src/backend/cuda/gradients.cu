#include "backend/cuda/launch.cuh"
#include "backend/gradient_formulas.h"

namespace noria::cuda {
namespace {

// A block's threads share a row, a value each.
struct BlockTeam {
  using Value = float;
  static constexpr size_t width = 1;

  __device__ static size_t first() { return threadIdx.x; }
  __device__ static size_t stride() { return block_threads; }

  __device__ static float load(const float* row, size_t column, size_t /*end*/, float /*padding*/ = 0) {
    return row[column];
  }
  __device__ static void store(float* row, size_t column, size_t /*end*/, float value) {
    row[column] = value;
  }

  __device__ static void meet() { __syncthreads(); }
  __device__ static float sum(float value) { return reduce_block<block_threads>(value, Sum()); }
  __device__ static float largest(float value) { return reduce_block<block_threads>(value, Largest()); }
  __device__ static float splat(float value) { return value; }
  __device__ static float exp(float x) { return expf(x); }
  __device__ static float erf(float x) { return erff(x); }

  template <class Number>
  __device__ static float numbers(const Number& number) {
    return static_cast<float>(number(0));
  }
};

template <class Step>
__global__ void row_step_kernel(Step step) {
  GradientFormulas<BlockTeam>::run(step, blockIdx.x, blockIdx.y);
}

__global__ void softmax_back_kernel(SoftmaxBack step) {
  if (thread_column() < step.scores.columns) GradientFormulas<BlockTeam>::run(step, thread_column());
}

template <class Step>
void launch_rows(const Stream& stream, const Step& step) {
  const Heads extent = step.extent();
  launch(stream, row_step_kernel<Step>, dim3(blocks_for(extent.first.rows, 1), blocks_for(extent.count, 1)),
         block_threads, step);
}

}  // namespace

void step_back(const Stream& stream, const RowStep& step) {
  std::visit([&](const auto& own) { launch_rows(stream, own); }, step);
}

void softmax_back(const Stream& stream, const SoftmaxBack& step) {
  constexpr unsigned threads = 32;  // Few, so that the queries spread over the card.
  launch(stream, softmax_back_kernel, blocks_for(step.scores.columns, threads), threads, step);
}

}  // namespace noria::cuda
