#include "memory/page_pool.h"

#include <algorithm>

#include "base/mapping.h"

namespace noria {

size_t PagePool::stride(const KvShape& shape) { return Mapping::footprint(page_bytes(shape)); }

template <class Value>
std::shared_ptr<Value> PagePool::counted(std::shared_ptr<Value> owner, size_t bytes) {
  bytes_ += bytes;
  Value* address = owner.get();
  return {address, [this, bytes, owner = std::move(owner)](Value*) { bytes_ -= bytes; }};
}

Buffer PagePool::allocate(size_t layer) {
  return counted(backend_.allocate_page(page_bytes(layers_[layer])), stride(layers_[layer]) + record_bytes);
}

SpilledPages PagePool::spill(size_t layer, size_t first_page, std::span<const Buffer> pages) {
  if (!file_) file_ = SpillFile::create(spill_folder_, window_bytes_);
  const Mapping copy(stride(layers_[layer]));
  const size_t count = std::min(pages.size(), window_bytes_ / copy.size());
  const SpillFile::Place place = counted(file_->take_place(), record_bytes);
  for (size_t i = 0; i < count; ++i) {
    backend_.transfer(pages[i].get(), copy.data(), page_bytes(layers_[layer]));
    file_->writer().write(*place + i * copy.size(), {copy.data(), copy.size()});
  }
  spilled_bytes_ += count * copy.size();
  return {place, static_cast<uint32_t>(first_page), static_cast<uint32_t>(count)};
}

void PagePool::flush() const {
  if (file_) file_->writer().flush();
}

void PagePool::read(size_t layer, const SpilledPages& spilled, size_t page, std::byte* room) const {
  const size_t bytes = stride(layers_[layer]);
  file().stream(*spilled.place + (page - spilled.first_page) * bytes, bytes, room);
}

}  // namespace noria
