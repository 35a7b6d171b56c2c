// The gated delta rule. A block takes one value head through one run, and a thread has one column of its
// state.

#include "backend/cuda/launch.cuh"

namespace noria::cuda {
namespace {

static_assert(RecurrentShape::largest_head <= block_threads);

// The convolution's inputs for one key head. Time counts through the remembered ones and on through the
// run's.
struct Channels {
  const RecurrentShape& shape;
  const RecurrentInput& input;
  size_t key_head;
  size_t first_row;
  const float* remembered;

  __device__ float at(size_t time, size_t channel) const {
    if (time + 1 < shape.kernel) return remembered[time * shape.channels() + channel];
    return input.channels.row(first_row + time + 1 - shape.kernel)[shape.column(key_head, channel)];
  }

  __device__ float convolved(size_t row, size_t channel) const {
    float sum = 0;
    for (size_t tap = 0; tap < shape.kernel; ++tap)
      sum = fmaf(at(row + tap, channel), input.convolution.row(tap)[shape.column(key_head, channel)], sum);
    return sum / (1 + expf(-sum));
  }

  // This thread's dimension of the query or the key that starts at `channel`, at unit length.
  __device__ float normalised(size_t row, size_t channel) const {
    const float value = threadIdx.x < shape.key_size ? convolved(row, channel + threadIdx.x) : 0;
    return value / sqrtf(reduce_block<block_threads>(value * value, Sum()) + 1e-6F);
  }
};

__global__ void recur_kernel(RecurrentShape shape, KvTables tables, RecurrentInput input, Matrix output) {
  __shared__ float query[block_threads];
  __shared__ float key[block_threads];
  const DeviceRun run = tables.runs[blockIdx.y];
  const size_t head = tables.first_page / 2 * shape.group() + blockIdx.x;
  const size_t key_head = head / shape.group();
  const size_t member = head % shape.group();
  const auto* before = reinterpret_cast<const float*>(tables.pages[run.first_page + 2 * key_head]);
  auto* after = reinterpret_cast<float*>(tables.pages[run.first_page + 2 * key_head + 1]);
  const Channels channels{shape, input, key_head, run.first_row, before + shape.state_floats()};
  const size_t size = shape.value_size;
  const size_t column = member * shape.key_size * size + threadIdx.x;

  for (size_t row = 0; row < run.rows; ++row) {
    // Their barriers also keep the last row's query and key until all threads are done with them.
    query[threadIdx.x] = channels.normalised(row, 0) / sqrtf(static_cast<float>(shape.key_size));
    key[threadIdx.x] = channels.normalised(row, shape.key_size);
    __syncthreads();
    if (threadIdx.x < size) {
      const float step = input.steps.row(run.first_row + row)[head];
      const float decay = expf(input.rates.address[head] * (fmaxf(step, 0) + log1pf(expf(-fabsf(step)))));
      const float* old_state = (row == 0 ? before : after) + column;
      float recalled = 0;
      for (size_t i = 0; i < shape.key_size; ++i) recalled = fmaf(old_state[i * size], key[i], recalled);
      const float value = channels.convolved(row, 2 * shape.key_size + member * size + threadIdx.x);
      const float change =
          (value - recalled * decay) / (1 + expf(-input.strengths.row(run.first_row + row)[head]));
      float read = 0;
      for (size_t i = 0; i < shape.key_size; ++i) {
        const float updated = fmaf(change, key[i], old_state[i * size] * decay);
        after[column + i * size] = updated;
        read = fmaf(updated, query[i], read);
      }
      output.row(run.first_row + row)[head * size + threadIdx.x] = read;
    }
  }
  if (member > 0) return;
  for (size_t i = threadIdx.x; i < (shape.kernel - 1) * shape.channels(); i += block_threads)
    after[shape.state_floats() + i] = channels.at(run.rows + i / shape.channels(), i % shape.channels());
}

}  // namespace

void recur(const Stream& stream, const RecurrentShape& shape, const KvTables& tables,
           const RecurrentInput& input, Matrix output) {
  const size_t key_heads = std::min(tables.end_page / 2, shape.key_heads) - tables.first_page / 2;
  const dim3 blocks(blocks_for(key_heads * shape.group(), 1), blocks_for(tables.run_count, 1));
  launch(stream, recur_kernel, blocks, block_threads, shape, tables, input, output);
}

}  // namespace noria::cuda
