#pragma once

#include "backend/cuda/launch.cuh"

namespace noria::cuda {

constexpr unsigned page_slots = AttentionShape::page_slots;

// A run's pages, as one KV head sees them.
struct HeadPages {
  std::byte* const* pages;
  size_t offset;
  size_t slot_bytes;

  __device__ HeadPages(const AttentionShape& shape, const KvTables& tables, const DeviceRun& run,
                       size_t kv_head)
      : pages(tables.pages + run.first_page),
        offset(kv_head * shape.head_bytes()),
        slot_bytes(shape.slot_bytes()) {}

  __device__ uint16_t* key(size_t slot) const {
    return reinterpret_cast<uint16_t*>(pages[slot / page_slots] + offset + slot % page_slots * slot_bytes);
  }
};

// How many halves after its key a value lies.
__device__ inline size_t value_distance(const AttentionShape& shape) {
  return shape.value_offset() / sizeof(uint16_t);
}

}  // namespace noria::cuda
