// Paged attention with a running softmax. A block holds the scores of its queries for one page at a time.

#include "backend/cuda/kv_pages.cuh"

namespace noria::cuda {
namespace {

// A block's threads form a square. Each has some queries, and `span` slots or dimensions, `side` apart.
constexpr unsigned side = 16;
constexpr unsigned span = page_slots / side;

// Heads pass through shared memory this many dimensions at a time.
constexpr unsigned chunk = 32;
constexpr unsigned chunk_span = chunk / side;

// With wider values than this, a thread has registers for one query alone.
constexpr unsigned usual_value_size = 256;

// The shared memory of a block. The odd widths keep a column's values in different banks.
template <unsigned Queries>
struct Shared {
  float queries[Queries][chunk + 1];
  float kv[page_slots][chunk + 1];
  float scores[Queries][page_slots + 1];
  float largest[Queries];
  float total[Queries];
  float shrink[Queries];
  const uint16_t* keys[page_slots];  // Null past the last token that any query sees.
};

// The work of one block: some queries of one run, against one KV head. Queries count through the run's rows,
// and within a row through the heads that share this KV head.
template <class Stored, unsigned PerThread, unsigned Chunks>
struct Block {
  static constexpr unsigned queries = side * PerThread;

  const AttentionShape& shape;
  const KvTables& tables;
  const AttentionInput& input;
  Shared<queries>& shared;
  const DeviceRun run = tables.runs[blockIdx.z];
  const size_t size = shape.head_size;
  const size_t group = shape.heads / shape.kv_heads;
  const size_t first = size_t{blockIdx.x} * queries;
  const unsigned across = threadIdx.x % side;
  const unsigned down = threadIdx.x / side * PerThread;
  float mixed[PerThread][Chunks * chunk_span] = {};

  __device__ bool exists(unsigned query) const { return first + query < run.rows * group; }
  __device__ size_t row(unsigned query) const { return run.first_row + (first + query) / group; }
  __device__ size_t head(unsigned query) const { return blockIdx.y * group + (first + query) % group; }

  // How many tokens a query sees. Those past the end count as the last.
  __device__ size_t tokens(unsigned query) const {
    return run.first_position + min((first + query) / group + 1, run.rows);
  }

  __device__ void find_keys(size_t page) {
    if (threadIdx.x >= page_slots) return;
    const size_t position = page * page_slots + threadIdx.x;
    size_t slot = position;
    for (size_t i = 0; i < run.displaced; ++i) {
      const Displaced token = tables.displaced[run.first_displaced + i];
      if (token.position == position) slot = token.slot;
    }
    shared.keys[threadIdx.x] =
        position < tokens(queries - 1) ? HeadPages(shape, tables, run, blockIdx.y).key(slot) : nullptr;
  }

  // Loads a chunk of the keys, or with an `offset` of the values.
  __device__ void load_kv(size_t dimension, size_t offset) {
    for (unsigned i = threadIdx.x; i < page_slots * chunk; i += block_threads) {
      const uint16_t* key = shared.keys[i / chunk];
      const uint16_t stored =
          key != nullptr && dimension + i % chunk < size ? key[offset + dimension + i % chunk] : 0;
      shared.kv[i / chunk][i % chunk] = Stored::decode(reinterpret_cast<const std::byte*>(&stored));
    }
  }

  __device__ void score(const float* const* query_heads) {
    float sums[PerThread][span] = {};
    for (size_t dimension = 0; dimension < size; dimension += chunk) {
      __syncthreads();
      load_kv(dimension, 0);
      for (unsigned q = 0; q < PerThread; ++q) {
        for (unsigned i = across; i < chunk; i += side) {
          shared.queries[down + q][i] =
              query_heads[q] != nullptr && dimension + i < size ? query_heads[q][dimension + i] : 0;
        }
      }
      __syncthreads();
      for (unsigned i = 0; i < chunk; ++i) {
        for (unsigned q = 0; q < PerThread; ++q) {
          for (unsigned s = 0; s < span; ++s) {
            sums[q][s] = fmaf(shared.queries[down + q][i], shared.kv[across + s * side][i], sums[q][s]);
          }
        }
      }
    }
    for (unsigned q = 0; q < PerThread; ++q) {
      for (unsigned s = 0; s < span; ++s)
        shared.scores[down + q][across + s * side] = sums[q][s] * shape.scale;
    }
  }

  // Turns scores into shares, with one thread for each query.
  __device__ void advance_softmax(size_t page) {
    __syncthreads();
    const unsigned query = threadIdx.x;
    if (query >= queries) return;
    const size_t position = tokens(query) - 1;
    const size_t start = minus_or_zero(shape.first_visible(position), page * page_slots);
    const size_t end = min(minus_or_zero(position + 1, page * page_slots), size_t{page_slots});
    const float slope = input.slopes ? input.slopes.address[head(query)] : 0;
    float* scores = shared.scores[query];
    float largest = shared.largest[query];
    for (size_t slot = start; slot < end; ++slot) {
      if (shape.soft_cap > 0) scores[slot] = shape.soft_cap * tanhf(scores[slot] / shape.soft_cap);
      scores[slot] -= slope * static_cast<float>(position - page * page_slots - slot);
      largest = fmaxf(largest, scores[slot]);
    }
    shared.shrink[query] = start < end ? expf(shared.largest[query] - largest) : 1;
    float total = shared.total[query] * shared.shrink[query];
    for (unsigned slot = 0; slot < page_slots; ++slot) {
      scores[slot] = slot >= start && slot < end ? expf(scores[slot] - largest) : 0;
      total += scores[slot];
    }
    shared.largest[query] = largest;
    shared.total[query] = total;
  }

  __device__ void mix() {
    NORIA_UNROLL
    for (unsigned part = 0; part < Chunks; ++part) {
      __syncthreads();
      load_kv(size_t{part} * chunk, value_distance(shape));
      __syncthreads();
      for (unsigned q = 0; q < PerThread; ++q) {
        for (unsigned i = 0; i < chunk_span; ++i) mixed[q][part * chunk_span + i] *= shared.shrink[down + q];
      }
      for (unsigned slot = 0; slot < page_slots; ++slot) {
        for (unsigned q = 0; q < PerThread; ++q) {
          for (unsigned i = 0; i < chunk_span; ++i) {
            float& sum = mixed[q][part * chunk_span + i];
            sum = fmaf(shared.scores[down + q][slot], shared.kv[slot][across + i * side], sum);
          }
        }
      }
    }
  }

  // Calls visit(sum, its place in the output, its query) for each of this thread's sums.
  template <class Visit>
  __device__ void for_each_sum(Matrix output, Visit visit) {
    NORIA_UNROLL
    for (unsigned q = 0; q < PerThread; ++q) {
      if (!exists(down + q)) continue;
      float* values = output.row(row(down + q)) + head(down + q) * shape.value_size();
      NORIA_UNROLL
      for (unsigned i = 0; i < Chunks * chunk_span; ++i) {
        if (across + i * side < shape.value_size()) visit(mixed[q][i], values[across + i * side], down + q);
      }
    }
  }
};

template <class Stored, unsigned PerThread, unsigned Chunks>
__global__ void __launch_bounds__(block_threads)
    attend_kernel(AttentionShape shape, KvTables tables, AttentionInput input, Matrix output,
                  float* softmax) {
  using Work = Block<Stored, PerThread, Chunks>;
  __shared__ Shared<Work::queries> shared;
  Work block{shape, tables, input, shared};
  const size_t end_page = min(tables.end_page, divide_up(block.tokens(Work::queries - 1), page_slots));
  const size_t own_first_page = shape.first_visible(block.tokens(0) - 1) / page_slots;
  const size_t first_page = max(tables.first_page, own_first_page);
  if (!block.exists(0) || first_page >= end_page) return;

  const bool resume = first_page > own_first_page;
  const bool keeps_state = threadIdx.x < Work::queries && block.exists(threadIdx.x);
  float* state =
      keeps_state ? softmax + 2 * (block.row(threadIdx.x) * shape.heads + block.head(threadIdx.x)) : nullptr;
  if (threadIdx.x < Work::queries) {
    const float sink = input.sinks ? input.sinks.address[block.head(threadIdx.x)] : -INFINITY;
    shared.largest[threadIdx.x] = resume && keeps_state ? state[0] : sink;
    shared.total[threadIdx.x] = resume && keeps_state ? state[1] : input.sinks ? 1 : 0;
  }
  __syncthreads();
  if (resume) {
    block.for_each_sum(output,
                       [&](float& sum, float value, unsigned query) { sum = value * shared.total[query]; });
  }

  const float* query_heads[PerThread];
  for (unsigned q = 0; q < PerThread; ++q) {
    const unsigned query = block.down + q;
    query_heads[q] =
        block.exists(query) ? input.queries.row(block.row(query)) + block.head(query) * block.size : nullptr;
  }
  for (size_t page = first_page; page < end_page; ++page) {
    block.find_keys(page);
    block.score(query_heads);
    block.advance_softmax(page);
    block.mix();
  }

  // A query may have seen nothing yet.
  block.for_each_sum(output, [&](float sum, float& value, unsigned query) {
    value = shared.total[query] == 0 ? 0 : sum / shared.total[query];
  });
  if (!keeps_state) return;
  state[0] = shared.largest[threadIdx.x];
  state[1] = shared.total[threadIdx.x];
}

template <class Stored, unsigned PerThread>
auto kernel_for(size_t value_size) {
  if (value_size <= size_t{2} * chunk) return attend_kernel<Stored, PerThread, 2>;
  if (value_size <= size_t{4} * chunk) return attend_kernel<Stored, PerThread, 4>;
  if (value_size <= usual_value_size) return attend_kernel<Stored, PerThread, usual_value_size / chunk>;
  return attend_kernel<Stored, 1, AttentionShape::largest_value / chunk>;
}

}  // namespace

void attend(const Stream& stream, const AttentionShape& shape, const KvTables& tables,
            const AttentionInput& input, Matrix output, float* softmax) {
  constexpr unsigned most_per_thread = 4;
  const size_t size = shape.value_size();
  const size_t queries = tables.longest_run * (shape.heads / shape.kv_heads);
  const bool few = queries <= side || size > usual_value_size;
  const dim3 blocks(blocks_for(queries, few ? side : side * most_per_thread), blocks_for(shape.kv_heads, 1),
                    blocks_for(tables.run_count, 1));
  auto kernel = few ? kernel_for<F16, 1>(size) : kernel_for<F16, most_per_thread>(size);
  if (shape.kv_format == Format::of<Bf16>())
    kernel = few ? kernel_for<Bf16, 1>(size) : kernel_for<Bf16, most_per_thread>(size);
  launch(stream, kernel, blocks, block_threads, shape, tables, input, output, softmax);
}

}  // namespace noria::cuda
