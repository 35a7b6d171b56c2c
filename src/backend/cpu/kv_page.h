#pragma once

#include <cstring>

#include "backend/backend.h"

namespace noria::cpu {

// One KV head's part of a page.
struct HeadPage {
  std::byte* start;
  size_t slot_bytes;
  size_t value_offset;

  static HeadPage in(std::byte* page, size_t kv_head, const AttentionShape& shape) {
    return {page + kv_head * shape.head_bytes(), shape.slot_bytes(), shape.value_offset()};
  }

  static HeadPage holding(size_t slot, size_t kv_head, std::span<const Buffer> pages,
                          const AttentionShape& shape) {
    return in(pages[slot / AttentionShape::page_slots].get(), kv_head, shape);
  }

  std::byte* key(size_t slot) const { return start + slot % AttentionShape::page_slots * slot_bytes; }
  std::byte* value(size_t slot) const { return key(slot) + value_offset; }

  // Copies a token from its slot in `source` to its position here.
  void take(HeadPage source, Displaced token) const {
    memcpy(key(token.position), source.key(token.slot), slot_bytes);
    memcpy(value(token.position), source.value(token.slot), slot_bytes);
  }
};

}  // namespace noria::cpu
