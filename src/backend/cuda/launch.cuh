#pragma once

#include "backend/cuda/kernels.h"

// Arrays stay in registers only if the loops over them are unrolled.
#if defined(__CUDACC__)
#define NORIA_UNROLL _Pragma("unroll")
#else
#define NORIA_UNROLL
#endif

namespace noria::cuda {

constexpr unsigned block_threads = 256;

inline unsigned blocks_for(size_t count, size_t per_block = block_threads) {
  return static_cast<unsigned>(divide_up(count, per_block));
}

template <class... Parameters, class... Arguments>
void launch(const Stream& stream, void (*kernel)(Parameters...), dim3 blocks, unsigned threads,
            Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = dim3(threads);
  config.stream = stream.get();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

// A grid with a thread for each value of a matrix.
inline dim3 grid_over(size_t rows, size_t columns) {
  return {blocks_for(columns), static_cast<unsigned>(rows)};
}

__device__ inline size_t thread_column() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// Joins one value from each of a block's threads in a fixed order, and gives all of them the result.
template <unsigned Threads, class Join>
__device__ float reduce_block(float value, Join join) {
  constexpr unsigned groups = 16;
  __shared__ float values[Threads];
  __shared__ float partial[groups];
  values[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < groups) {
    for (unsigned i = threadIdx.x + groups; i < Threads; i += groups) value = join(value, values[i]);
    partial[threadIdx.x] = value;
  }
  __syncthreads();
  value = partial[0];
  for (unsigned i = 1; i < groups; ++i) value = join(value, partial[i]);
  return value;
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

}  // namespace noria::cuda
