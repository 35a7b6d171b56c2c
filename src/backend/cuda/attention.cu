// Paged attention with a running softmax. A block holds the scores of its queries for one page at a time.

#include "backend/cuda/launch.cuh"

namespace noria::cuda {
namespace {

constexpr unsigned page_slots = AttentionShape::page_slots;

// A block's threads form a square. Each has some queries, and `span` slots or dimensions, `side` apart.
constexpr unsigned side = 16;
constexpr unsigned span = page_slots / side;

// Heads pass through shared memory this many dimensions at a time.
constexpr unsigned chunk = 32;
constexpr unsigned chunk_span = chunk / side;

// Where a slot's key lies. Its value is `page_slots` heads further on.
__device__ uint16_t* key_in(const KvTables& tables, const DeviceRun& run, size_t kv_head, size_t slot) {
  auto* page = reinterpret_cast<uint16_t*>(tables.pages[run.first_page + slot / page_slots]);
  return page + (2 * kv_head * page_slots + slot % page_slots) * tables.shape.head_size;
}

template <class Stored>
__global__ void store_kernel(KvTables tables, Matrix qkv) {
  const DeviceRun run = tables.runs[blockIdx.y];
  const size_t slot = run.first_slot + blockIdx.x;
  if (blockIdx.x >= run.rows || slot / page_slots < tables.first_page || slot / page_slots >= tables.end_page)
    return;
  const size_t size = tables.shape.head_size;
  const size_t width = tables.shape.kv_heads * size;
  const float* keys = qkv.row(run.first_row + blockIdx.x) + tables.shape.heads * size;
  for (size_t i = threadIdx.x; i < width; i += block_threads) {
    uint16_t* key = key_in(tables, run, i / size, slot) + i % size;
    key[0] = Stored::encode(keys[i]);
    key[page_slots * size] = Stored::encode(keys[width + i]);
  }
}

// One thread moves the same value of every token, since a token's slot may be another's position.
__global__ void settle_kernel(KvTables tables) {
  const DeviceRun run = tables.runs[0];
  const size_t size = tables.shape.head_size;
  const size_t i = thread_column();
  if (i >= tables.shape.kv_heads * size) return;
  for (size_t index = 0; index < run.displaced; ++index) {
    const Displaced token = tables.displaced[index];
    const uint16_t* from = key_in(tables, run, i / size, token.slot) + i % size;
    uint16_t* to = key_in(tables, run, i / size, token.position) + i % size;
    to[0] = from[0];
    to[page_slots * size] = from[page_slots * size];
  }
}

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

  const KvTables& tables;
  Shared<queries>& shared;
  const DeviceRun run = tables.runs[blockIdx.z];
  const size_t size = tables.shape.head_size;
  const size_t group = tables.shape.heads / tables.shape.kv_heads;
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
        position < tokens(queries - 1) ? key_in(tables, run, blockIdx.y, slot) : nullptr;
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
        shared.scores[down + q][across + s * side] = sums[q][s] * tables.shape.scale;
    }
  }

  // Turns scores into shares, with one thread for each query.
  __device__ void advance_softmax(size_t page) {
    __syncthreads();
    const unsigned query = threadIdx.x;
    if (query >= queries) return;
    const size_t visible = min(minus_or_zero(tokens(query), page * page_slots), size_t{page_slots});
    float* scores = shared.scores[query];
    float largest = shared.largest[query];
    for (unsigned slot = 0; slot < visible; ++slot) largest = fmaxf(largest, scores[slot]);
    shared.shrink[query] = expf(shared.largest[query] - largest);
    float total = shared.total[query] * shared.shrink[query];
    for (unsigned slot = 0; slot < page_slots; ++slot) {
      scores[slot] = slot < visible ? expf(scores[slot] - largest) : 0;
      total += scores[slot];
    }
    shared.largest[query] = largest;
    shared.total[query] = total;
  }

  __device__ void mix() {
    NORIA_UNROLL
    for (unsigned part = 0; part < Chunks; ++part) {
      __syncthreads();
      load_kv(size_t{part} * chunk, page_slots * size);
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
      float* values = output.row(row(down + q)) + head(down + q) * size;
      NORIA_UNROLL
      for (unsigned i = 0; i < Chunks * chunk_span; ++i) {
        if (across + i * side < size) visit(mixed[q][i], values[across + i * side], down + q);
      }
    }
  }
};

template <class Stored, unsigned PerThread, unsigned Chunks>
__global__ void __launch_bounds__(block_threads)
    attend_kernel(KvTables tables, Matrix qkv, Matrix output, float* softmax) {
  using Work = Block<Stored, PerThread, Chunks>;
  __shared__ Shared<Work::queries> shared;
  Work block{tables, shared};
  const size_t end_page = min(tables.end_page, divide_up(block.tokens(Work::queries - 1), page_slots));
  if (!block.exists(0) || tables.first_page >= end_page) return;

  const bool resume = tables.first_page > 0;
  const bool keeps_state = threadIdx.x < Work::queries && block.exists(threadIdx.x);
  float* state = keeps_state
                     ? softmax + 2 * (block.row(threadIdx.x) * tables.shape.heads + block.head(threadIdx.x))
                     : nullptr;
  if (threadIdx.x < Work::queries) {
    shared.largest[threadIdx.x] = resume && keeps_state ? state[0] : -INFINITY;
    shared.total[threadIdx.x] = resume && keeps_state ? state[1] : 0;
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
        block.exists(query) ? qkv.row(block.row(query)) + block.head(query) * block.size : nullptr;
  }
  for (size_t page = tables.first_page; page < end_page; ++page) {
    block.find_keys(page);
    block.score(query_heads);
    block.advance_softmax(page);
    block.mix();
  }

  block.for_each_sum(output,
                     [&](float sum, float& value, unsigned query) { value = sum / shared.total[query]; });
  if (!keeps_state) return;
  state[0] = shared.largest[threadIdx.x];
  state[1] = shared.total[threadIdx.x];
}

template <class Stored, unsigned PerThread>
auto kernel_for(size_t head_size) {
  if (head_size <= size_t{2} * chunk) return attend_kernel<Stored, PerThread, 2>;
  if (head_size <= size_t{4} * chunk) return attend_kernel<Stored, PerThread, 4>;
  return attend_kernel<Stored, PerThread, AttentionShape::largest_head / chunk>;
}

template <class Stored>
void attend_as(const Stream& stream, const KvTables& tables, Matrix qkv, Matrix output, float* softmax) {
  constexpr unsigned most_per_thread = 4;
  const AttentionShape& shape = tables.shape;
  const size_t queries = tables.longest_run * (shape.heads / shape.kv_heads);
  const bool few = queries <= side;
  const dim3 blocks(blocks_for(queries, few ? side : side * most_per_thread), blocks_for(shape.kv_heads, 1),
                    blocks_for(tables.run_count, 1));
  launch(stream,
         few ? kernel_for<Stored, 1>(shape.head_size) : kernel_for<Stored, most_per_thread>(shape.head_size),
         blocks, block_threads, tables, qkv, output, softmax);
}

}  // namespace

void store_kv(const Stream& stream, const KvTables& tables, Matrix qkv) {
  const dim3 blocks(blocks_for(tables.longest_run, 1), blocks_for(tables.run_count, 1));
  launch(stream, tables.shape.kv_format == Format::of<Bf16>() ? store_kernel<Bf16> : store_kernel<F16>,
         blocks, block_threads, tables, qkv);
}

void attend(const Stream& stream, const KvTables& tables, Matrix qkv, Matrix output, float* softmax) {
  (tables.shape.kv_format == Format::of<Bf16>() ? attend_as<Bf16> : attend_as<F16>)(stream, tables, qkv,
                                                                                    output, softmax);
}

void settle(const Stream& stream, const KvTables& tables) {
  launch(stream, settle_kernel, blocks_for(tables.shape.kv_heads * tables.shape.head_size), block_threads,
         tables);
}

}  // namespace noria::cuda
