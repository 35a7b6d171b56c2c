#include "memory/kv_cache.h"

#include <algorithm>
#include <tuple>
#include <utility>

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

size_t page_cost(const KvShape& shape) { return PagePool::stride(shape) + PagePool::record_bytes; }

}  // namespace

size_t KvCache::bytes(std::span<const KvShape> layers, size_t tokens, size_t new_tokens) {
  size_t total = 0;
  for (const KvShape& shape : layers)
    total += page_cost(shape) *
             std::visit([&](const auto& own) { return page_count(own, tokens, new_tokens); }, shape);
  return total;
}

// A vector may have twice the room that it uses.
size_t KvCache::list_bytes(std::span<const KvShape> layers, size_t tokens, bool spilled) {
  size_t total = 0;
  for (const KvShape& shape : layers) {
    const size_t held =
        std::visit([&](const auto& own) { return page_count(own, tokens, page_slots); }, shape);
    const bool attends = std::holds_alternative<AttentionShape>(shape);
    total += sizeof(Layer) + 2 * sizeof(Buffer) * (attends ? pages_for(tokens) : held);
    if (attends && spilled) total += held * (2 * sizeof(SpilledPages) + PagePool::record_bytes);
  }
  return total;
}

bool KvCache::is_recurrent(std::span<const KvShape> layers) {
  return std::any_of(layers.begin(), layers.end(),
                     [](const KvShape& shape) { return std::holds_alternative<RecurrentShape>(shape); });
}

bool KvCache::forgets(std::span<const KvShape> layers) {
  return std::any_of(layers.begin(), layers.end(), [](const KvShape& layer) {
    const auto* shape = std::get_if<AttentionShape>(&layer);
    return shape == nullptr || shape->window > 0 || shape->chunk > 0;
  });
}

std::span<const Buffer> KvCache::pages(size_t layer, size_t stage) const {
  const std::span<const Buffer> all = layers_[layer].pages;
  return attention(layer) != nullptr ? all : all.subspan(stage * state_pages(layer), state_pages(layer));
}

bool KvCache::has_spilled() const {
  return std::any_of(layers_.begin(), layers_.end(),
                     [](const Layer& layer) { return !layer.spilled.empty(); });
}

size_t KvCache::list_bytes() const {
  size_t total = 0;
  for (const Layer& layer : layers_)
    total += sizeof layer + layer.pages.capacity() * sizeof(Buffer) +
             layer.spilled.capacity() * sizeof(SpilledPages);
  return total;
}

size_t KvCache::share_of_pages() const {
  size_t total = 0;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const size_t cost = page_cost(pool_->layers()[layer]);
    for (const Buffer& page : layers_[layer].pages)
      total += page ? cost / static_cast<size_t>(page.use_count()) : 0;
  }
  return total;
}

size_t KvCache::growth(size_t slots, size_t stops) const {
  size_t total = 0;
  for (size_t layer = 0; layer < layers_.size() && slots > 0; ++layer) {
    const std::vector<Buffer>& pages = layers_[layer].pages;
    size_t count = 0;
    if (attention(layer) != nullptr) {
      const bool copies = length_ % page_slots != 0 && pages[length_ / page_slots].use_count() > 1;
      count = minus_or_zero(pages_for(length_ + slots), pages.size()) + (copies ? 1 : 0);
    } else {
      count = (2 + stops) * state_pages(layer) / 2;
      for (size_t i = 0; i < std::min(pages.size(), state_pages(layer)); ++i)
        count -= (i % 2 == 0 ? pages[i] != nullptr : pages[i].use_count() == 1) ? 1 : 0;
    }
    total += count * page_cost(pool_->layers()[layer]);
  }
  return total;
}

void KvCache::extend(size_t slots, size_t written, std::vector<size_t> stops) {
  stage_ends_ = std::move(stops);
  stage_ends_.push_back(slots);
  for (size_t layer = 0; layer < layers_.size(); ++layer)
    attention(layer) != nullptr ? extend_attention(layer, written) : extend_state(layer);
}

void KvCache::extend_attention(size_t layer, size_t written) {
  std::vector<Buffer>& pages = layers_[layer].pages;
  const size_t first_written = length_ / page_slots;
  // Slots that were never committed may hold anything, even NaN, which a mask does not hide.
  pages.resize(pages_for(length_ + written));
  if (first_written < pages.size() && pages[first_written].use_count() > 1) {
    Buffer own = pool_->allocate(layer);
    pool_->backend().copy(pages[first_written], own, attention(layer)->page_bytes());
    pool_->backend().finish();
    pages[first_written] = std::move(own);
  }
  while (pages.size() < pages_for(length_ + stage_ends_.back())) pages.push_back(pool_->allocate(layer));
}

// Each stage reads the pages that the one before it fills.
void KvCache::extend_state(size_t layer) {
  std::vector<Buffer>& pages = layers_[layer].pages;
  const size_t stage_pages = state_pages(layer);
  pages.resize(stage_pages);
  pages.resize(stage_pages * stage_ends_.size());
  for (size_t i = 0; i < pages.size(); ++i) {
    const bool is_written = i % 2 == 1;
    if (!is_written && i >= stage_pages) {
      pages[i] = pages[i - stage_pages + 1];
    } else if (!pages[i] || (is_written && pages[i].use_count() > 1)) {
      pages[i] = pool_->allocate(layer);
    }
  }
}

void KvCache::commit(size_t tokens, const std::vector<Displaced>& displaced) {
  const auto stage = std::find(stage_ends_.begin(), stage_ends_.end(), tokens);
  if (stage == stage_ends_.end() && is_recurrent())
    throw std::logic_error("a recurrent state cannot stop there");
  for (size_t layer = 0; layer < layers_.size() && !displaced.empty(); ++layer)
    pool_->backend().settle(*attention(layer), layers_[layer].pages, displaced);
  if (!displaced.empty()) pool_->backend().finish();
  length_ += tokens;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    if (attention(layer) == nullptr) {
      commit_state(layer, static_cast<size_t>(stage - stage_ends_.begin()));
    } else {
      layers_[layer].pages.resize(pages_for(length_));
      forget_unseen(layer);
    }
  }
}

void KvCache::commit_state(size_t layer, size_t stage) {
  std::vector<Buffer>& pages = layers_[layer].pages;
  for (size_t i = 0; i < state_pages(layer); i += 2)
    pages[i + 1] = std::exchange(pages[i], pages[stage * state_pages(layer) + i + 1]);
  pages.resize(state_pages(layer));
}

void KvCache::forget_unseen(size_t layer) {
  Layer& own = layers_[layer];
  const size_t first_seen = attention(layer)->first_visible(length_) / page_slots;
  if (first_seen <= own.first_kept) return;
  for (; own.first_kept < first_seen; ++own.first_kept) own.pages[own.first_kept].reset();
  std::erase_if(own.spilled, [&](const SpilledPages& some) { return some.end_page() <= first_seen; });
}

size_t KvCache::reusable(size_t limit) const {
  if (limit >= length_) return length_;
  if (is_recurrent()) return 0;
  // A page on the disk is never written to.
  const auto is_spilled = [&](const Layer& layer) { return layer.first_in_memory() > limit / page_slots; };
  if (std::any_of(layers_.begin(), layers_.end(), is_spilled)) limit = round_down(limit, page_slots);
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    if (attention(layer)->first_visible(limit) / page_slots < layers_[layer].first_kept) return 0;
  }
  return limit;
}

void KvCache::truncate(size_t length) {
  if (length == 0) {
    for (Layer& layer : layers_) layer = Layer();
  } else if (reusable(length) != length) {
    throw std::logic_error("a sequence has forgotten that prefix");
  }
  length_ = length;
  for (size_t layer = 0; layer < layers_.size() && length > 0; ++layer) {
    Layer& own = layers_[layer];
    if (attention(layer) == nullptr) {
      own.pages.resize(state_pages(layer));
      for (size_t i = 1; i < own.pages.size(); i += 2) own.pages[i].reset();
      continue;
    }
    own.pages.resize(pages_for(length));
    while (!own.spilled.empty() && own.spilled.back().first_page >= own.pages.size()) own.spilled.pop_back();
    if (own.first_in_memory() > own.pages.size())
      own.spilled.back().pages = static_cast<uint32_t>(own.pages.size() - own.spilled.back().first_page);
  }
}

bool KvCache::spill(std::span<KvCache* const> others) {
  size_t fullest = 0;
  size_t most = 0;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const size_t whole = std::min(length_ / page_slots, layers_[layer].pages.size());
    const size_t count =
        attention(layer) != nullptr ? minus_or_zero(whole, layers_[layer].first_in_memory()) : 0;
    if (count > most) std::tie(fullest, most) = std::pair(layer, count);
  }
  if (most == 0) return false;
  Layer& own = layers_[fullest];
  const size_t first = own.first_in_memory();
  const std::span<const Buffer> pages = std::span(own.pages).subspan(first, most);
  const SpilledPages spilled = pool_->spill(fullest, first, pages);
  for (KvCache* other : others) {
    if (other != this) other->replace(fullest, pages, spilled);
  }
  replace(fullest, pages, spilled);
  return true;
}

void KvCache::replace(size_t layer, std::span<const Buffer> written, SpilledPages spilled) {
  Layer& own = layers_[layer];
  const size_t first = spilled.first_page;
  const size_t end = std::min<size_t>(spilled.end_page(), length_ / page_slots);
  if (own.first_in_memory() != first) return;
  for (spilled.pages = 0;
       spilled.end_page() < end && own.pages[spilled.end_page()] == written[spilled.pages];)
    ++spilled.pages;
  if (spilled.pages == 0) return;
  own.spilled.push_back(spilled);
  for (size_t page = first; page < spilled.end_page(); ++page) own.pages[page].reset();
}

void KvCache::restore() {
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    Layer& own = layers_[layer];
    if (own.spilled.empty()) continue;
    const Mapping copy(PagePool::page_bytes(pool_->layers()[layer]));
    while (!own.spilled.empty()) {
      SpilledPages& last = own.spilled.back();
      const size_t page = last.end_page() - 1;
      pool_->read(layer, last, page, copy.data());
      Buffer room = pool_->allocate(layer);
      pool_->backend().transfer(copy.data(), room.get(), copy.size());
      own.pages[page] = std::move(room);
      if (--last.pages == 0 || page == own.first_kept) own.spilled.pop_back();
    }
  }
}

size_t KvCache::restored_bytes() const {
  size_t total = 0;
  for (size_t layer = 0; layer < layers_.size(); ++layer)
    total +=
        (layers_[layer].first_in_memory() - layers_[layer].first_kept) * page_cost(pool_->layers()[layer]);
  return total;
}

void KvCache::save(const std::function<void(std::span<const std::byte>)>& write) const {
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const Layer& own = layers_[layer];
    const Mapping copy(PagePool::page_bytes(pool_->layers()[layer]));
    const AttentionShape* shape = attention(layer);
    const size_t end = shape != nullptr ? pages_for(length_) : state_pages(layer);
    auto spilled = own.spilled.begin();
    for (size_t page = shape != nullptr ? shape->first_visible(length_) / page_slots : 0; page < end;
         page += shape != nullptr ? 1 : 2) {
      while (spilled != own.spilled.end() && spilled->end_page() <= page) ++spilled;
      if (spilled != own.spilled.end()) {
        pool_->read(layer, *spilled, page, copy.data());
      } else {
        pool_->backend().transfer(own.pages[page].get(), copy.data(), copy.size());
      }
      write({copy.data(), copy.size()});
    }
  }
}

void KvCache::load(size_t length, size_t room, const std::function<void(std::span<std::byte>)>& read) {
  truncate(0);
  length_ = length;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    Layer& own = layers_[layer];
    const Mapping copy(PagePool::page_bytes(pool_->layers()[layer]));
    const AttentionShape* shape = attention(layer);
    if (shape != nullptr) own.first_kept = shape->first_visible(length) / page_slots;
    own.pages.resize(own.first_kept);
    while (own.pages.size() < (shape != nullptr ? pages_for(length) : state_pages(layer))) {
      while (pool_->bytes() > room && spill()) {
      }
      read({copy.data(), copy.size()});
      own.pages.push_back(pool_->allocate(layer));
      pool_->backend().transfer(copy.data(), own.pages.back().get(), copy.size());
      if (shape == nullptr) own.pages.emplace_back();
    }
  }
  pool_->flush();
}

}  // namespace noria
