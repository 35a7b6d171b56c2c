#include "backend/cuda/memory.h"

#include <algorithm>

#include "base/mapping.h"

namespace noria::cuda {

Buffer Memory::allocate(size_t bytes) {
  const size_t taken = round_up(bytes, granule);
  const auto refuse = [&](const char* reason) {
    return DeviceIsFull(concat("cannot take ", format_size(taken), " more on the card: ", reason));
  };
  if (ledger_->allocated + taken > sizes_.total) throw refuse("that would pass its budget");
  select(stream_.card());
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw refuse("another program has taken its memory");
  }
  check(status, "allocate memory");
  ledger_->allocated += taken;
  Buffer buffer(static_cast<std::byte*>(address),
                [ledger = ledger_, card = stream_.card(), taken](std::byte* start) {
                  select_quietly(card);
                  check_quietly(cudaFree(start), "free memory");
                  ledger->allocated -= taken;
                });
  // Another stream may be the first to write here.
  stream_.clear(address, bytes);
  stream_.synchronize();
  return buffer;
}

Buffer Memory::allocate_page(size_t bytes) {
  if (bytes > sizes_.page_bytes) throw std::logic_error("a KV page is larger than was planned");
  if (const auto slab = slab_with_room()) {
    std::byte* address = slab->free_pages.back();
    slab->free_pages.pop_back();
    Buffer page(address, [slab](std::byte* freed) { slab->free_pages.push_back(freed); });
    stream_.clear(address, bytes);
    return page;
  }
  const auto mapping = std::make_shared<Mapping>(bytes);
  ledger_->host_pages.insert(mapping->data());
  return {mapping->data(),
          [mapping, ledger = ledger_](std::byte* freed) { ledger->host_pages.erase(freed); }};
}

size_t Memory::slab_bytes_held() const {
  const auto live =
      std::count_if(slabs_.begin(), slabs_.end(), [](const auto& slab) { return !slab.expired(); });
  return static_cast<size_t>(live) * sizes_.slab_bytes();
}

std::shared_ptr<Memory::Slab> Memory::slab_with_room() {
  std::erase_if(slabs_, [](const auto& slab) { return slab.expired(); });
  for (const auto& known : slabs_) {
    if (auto slab = known.lock(); !slab->free_pages.empty()) return slab;
  }
  const size_t bytes = sizes_.slab_bytes();
  if ((slabs_.size() + 1) * bytes > sizes_.page_room) return nullptr;
  auto slab = std::make_shared<Slab>();
  try {
    slab->memory = allocate(bytes);
  } catch (const DeviceIsFull&) {
    return nullptr;
  }
  for (size_t offset = 0; offset + sizes_.page_bytes <= bytes; offset += sizes_.page_bytes) {
    slab->free_pages.push_back(slab->memory.get() + offset);
  }
  slabs_.push_back(slab);
  return slab;
}

}  // namespace noria::cuda
