#include "memory/kv_cache.h"

#include <algorithm>

#include "base/mapping.h"

namespace noria {
namespace {

constexpr size_t page_slots = AttentionShape::page_slots;
constexpr size_t pages_for(size_t tokens) { return divide_up(tokens, page_slots); }

size_t page_count(const AttentionShape& shape, size_t tokens, size_t new_tokens) {
  const size_t reach = std::max(shape.window, shape.chunk);
  return std::min(pages_for(tokens), reach > 0 ? pages_for(reach + new_tokens) + 1 : SIZE_MAX);
}

size_t page_count(const RecurrentShape& shape, size_t tokens, size_t /*new_tokens*/) {
  return tokens > 0 ? 2 * shape.key_heads : 0;
}

}  // namespace

size_t KvCache::bytes(std::span<const KvShape> layers, size_t tokens, size_t new_tokens) {
  constexpr size_t bookkeeping = 128;
  const auto bytes_of = [&](const auto& shape) {
    return page_count(shape, tokens, new_tokens) * (Mapping::footprint(shape.page_bytes()) + bookkeeping);
  };
  size_t total = 0;
  for (const KvShape& shape : layers) total += std::visit(bytes_of, shape);
  return total;
}

bool KvCache::is_recurrent() const {
  return std::any_of(shapes_.begin(), shapes_.end(),
                     [](const KvShape& shape) { return std::holds_alternative<RecurrentShape>(shape); });
}

void KvCache::extend(size_t slots) {
  new_slots_ = slots;
  for (size_t layer = 0; layer < pages_.size(); ++layer)
    std::visit([&](const auto& shape) { this->extend(shape, pages_[layer]); }, shapes_[layer]);
}

void KvCache::extend(const AttentionShape& shape, std::vector<Buffer>& pages) {
  const size_t first_written = length_ / page_slots;
  const size_t bytes = shape.page_bytes();
  // Slots that were never committed may hold anything, even NaN, which a mask does not hide.
  pages.resize(pages_for(length_));
  if (first_written < pages.size() && pages[first_written].use_count() > 1) {
    Buffer own = backend_->allocate_page(bytes);
    backend_->copy(pages[first_written], own, bytes);
    backend_->finish();
    pages[first_written] = std::move(own);
  }
  while (pages.size() < pages_for(length_ + new_slots_)) pages.push_back(backend_->allocate_page(bytes));
}

void KvCache::extend(const RecurrentShape& shape, std::vector<Buffer>& pages) {
  pages.resize(2 * shape.key_heads);
  for (size_t i = 0; i < pages.size(); ++i) {
    const bool is_written = i % 2 == 1;
    if (!pages[i] || (is_written && pages[i].use_count() > 1))
      pages[i] = backend_->allocate_page(shape.page_bytes());
  }
}

void KvCache::commit(size_t tokens, const std::vector<Displaced>& displaced) {
  if (tokens != new_slots_ && is_recurrent()) throw std::logic_error("a recurrent state cannot drop rows");
  for (size_t layer = 0; layer < pages_.size() && !displaced.empty(); ++layer)
    backend_->settle(std::get<AttentionShape>(shapes_[layer]), pages_[layer], displaced);
  if (!displaced.empty()) backend_->finish();
  length_ += tokens;
  for (size_t layer = 0; layer < pages_.size(); ++layer) {
    std::vector<Buffer>& pages = pages_[layer];
    if (const auto* shape = std::get_if<AttentionShape>(&shapes_[layer])) {
      pages.resize(pages_for(length_));
      for (size_t end = shape->first_visible(length_) / page_slots; end > 0 && pages[end - 1]; --end)
        pages[end - 1].reset();
    } else {
      for (size_t i = 0; i < pages.size(); i += 2) std::swap(pages[i], pages[i + 1]);
    }
  }
}

bool KvCache::can_truncate(size_t length) const {
  if (length == 0 || length >= length_) return length <= length_;
  for (size_t layer = 0; layer < pages_.size(); ++layer) {
    const auto* shape = std::get_if<AttentionShape>(&shapes_[layer]);
    if (shape == nullptr || !pages_[layer][shape->first_visible(length) / page_slots]) return false;
  }
  return true;
}

void KvCache::truncate(size_t length) {
  if (!can_truncate(length)) throw std::logic_error("a sequence has forgotten that prefix");
  length_ = length;
  for (size_t layer = 0; layer < pages_.size(); ++layer) {
    if (length == 0 || std::holds_alternative<AttentionShape>(shapes_[layer]))
      pages_[layer].resize(pages_for(length));
  }
}

}  // namespace noria
