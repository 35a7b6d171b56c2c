#include "memory/kv_cache.h"

#include "base/mapping.h"

namespace noria {
namespace {

constexpr size_t pages_for(size_t tokens) { return divide_up(tokens, AttentionShape::page_slots); }

}  // namespace

size_t KvCache::bytes(std::span<const AttentionShape> layers, size_t tokens) {
  constexpr size_t bookkeeping = 128;
  size_t page = 0;
  for (const AttentionShape& shape : layers) page += Mapping::footprint(shape.page_bytes()) + bookkeeping;
  return page * pages_for(tokens);
}

void KvCache::extend(size_t slots) {
  const size_t first_written = length_ / AttentionShape::page_slots;
  for (size_t layer = 0; layer < pages_.size(); ++layer) {
    auto& pages = pages_[layer];
    const size_t bytes = shapes_[layer].page_bytes();
    // Slots that were never committed may hold anything, even NaN, which a mask does not hide.
    pages.resize(pages_for(length_));
    if (first_written < pages.size() && pages[first_written].use_count() > 1) {
      Buffer own = backend_->allocate_page(bytes);
      backend_->copy(pages[first_written], own, bytes);
      backend_->finish();
      pages[first_written] = std::move(own);
    }
    while (pages.size() < pages_for(length_ + slots)) pages.push_back(backend_->allocate_page(bytes));
  }
}

void KvCache::commit(size_t tokens, const std::vector<Displaced>& displaced) {
  if (!displaced.empty()) {
    for (size_t layer = 0; layer < pages_.size(); ++layer) {
      backend_->settle(shapes_[layer], pages_[layer], displaced);
    }
    backend_->finish();
  }
  truncate(length_ + tokens);
}

void KvCache::truncate(size_t length) {
  length_ = length;
  for (auto& pages : pages_) pages.resize(pages_for(length));
}

}  // namespace noria
