// Writes keys and values into their pages.

#include "backend/cuda/kv_pages.cuh"

namespace noria::cuda {
namespace {

template <class Stored>
__global__ void store_kernel(AttentionShape shape, KvTables tables, AttentionInput input) {
  const DeviceRun run = tables.runs[blockIdx.y];
  const size_t slot = run.first_slot + blockIdx.x;
  if (blockIdx.x >= run.rows || slot / page_slots < tables.first_page || slot / page_slots >= tables.end_page)
    return;
  const size_t row = run.first_row + blockIdx.x;
  for (size_t i = threadIdx.x; i < input.keys.columns; i += block_threads) {
    uint16_t* key = HeadPages(shape, tables, run, i / shape.head_size).key(slot) + i % shape.head_size;
    key[0] = Stored::encode(input.keys.row(row)[i]);
    if (input.values) key[value_distance(shape)] = Stored::encode(input.values.row(row)[i]);
  }
}

// One thread moves the same value of every token, since a token's slot may be another's position.
__global__ void settle_kernel(AttentionShape shape, KvTables tables) {
  const DeviceRun run = tables.runs[0];
  const size_t i = thread_column();
  if (i >= shape.kv_heads * shape.head_size) return;
  const HeadPages pages(shape, tables, run, i / shape.head_size);
  for (size_t index = 0; index < run.displaced; ++index) {
    const Displaced token = tables.displaced[index];
    const uint16_t* from = pages.key(token.slot) + i % shape.head_size;
    uint16_t* to = pages.key(token.position) + i % shape.head_size;
    to[0] = from[0];
    to[value_distance(shape)] = from[value_distance(shape)];
  }
}

}  // namespace

void store_kv(const Stream& stream, const AttentionShape& shape, const KvTables& tables,
              const AttentionInput& input) {
  const dim3 blocks(blocks_for(tables.longest_run, 1), blocks_for(tables.run_count, 1));
  launch(stream, shape.kv_format == Format::of<Bf16>() ? store_kernel<Bf16> : store_kernel<F16>, blocks,
         block_threads, shape, tables, input);
}

void settle(const Stream& stream, const AttentionShape& shape, const KvTables& tables) {
  launch(stream, settle_kernel, blocks_for(shape.kv_heads * shape.head_size), block_threads, shape, tables);
}

}  // namespace noria::cuda
