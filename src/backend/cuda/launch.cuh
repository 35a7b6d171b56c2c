#pragma once

#include "backend/cuda/kernels.h"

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
inline dim3 grid_over(Heads heads) {
  return {blocks_for(heads.count * heads.first.columns), static_cast<unsigned>(heads.first.rows)};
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

// Multiplying by 2 to this power puts `peak` just under 2^15. F16 then neither overflows nor loses small
// values, and a power of two changes no digit.
__device__ inline int fitting_exponent(float peak) {
  constexpr int reach = 48;
  int exponent = 0;
  frexpf(peak, &exponent);
  return max(-reach, min(reach, 15 - exponent));
}

// A value of a plain weight on the card, where rows lie back to back and are aligned.
template <class Stored>
__device__ float weight_at(const WeightView& weight, size_t row, size_t column) {
  const auto stored = reinterpret_cast<const decltype(Stored::encode(0))*>(
      weight.planes[0].start)[row * weight.columns + column];
  return Stored::decode(reinterpret_cast<const std::byte*>(&stored));
}

// Calls visit(column, values) for this thread's share of the runs in a row of a weight on the card.
template <class Stored, class Visit>
__device__ void for_each_run(const WeightView& weight, size_t row, Visit visit) {
  for (size_t column = threadIdx.x * run_values; column < weight.columns; column += blockDim.x * run_values) {
    float values[run_values];
    if (BlockFormat<Stored> || PackedFormat<Stored> || weight.columns % run_values == 0) {
      decode_run<Stored, true>(weight, row, column, values);
    } else {
      decode_run<Stored>(weight, row, column, values);
    }
    visit(column, values);
  }
}

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

}  // namespace noria::cuda
