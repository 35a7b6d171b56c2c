#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "backend/cuda/cuda.h"
#include "backend/cuda/runtime.h"

namespace noria::cuda {

// Allocates on the card, within a total. Allocating and freeing stall the whole card, so they happen only
// between passes. Buffers may outlive this object.
class Memory {
 public:
  Memory(const Sizes& sizes, const Stream& stream) : sizes_(sizes), stream_(stream) {}

  Buffer allocate(size_t bytes);

  // Comes from a slab on the card while there is room for those, and then from RAM.
  Buffer allocate_page(size_t bytes);

  bool is_on_host(const Buffer& page) const { return ledger_->host_pages.contains(page.get()); }
  size_t slab_bytes_held() const;

 private:
  struct Ledger {
    size_t allocated = 0;
    std::unordered_set<const std::byte*> host_pages;
  };

  // It is freed with the last of its pages.
  struct Slab {
    Buffer memory;
    std::vector<std::byte*> free_pages;
  };

  std::shared_ptr<Slab> slab_with_room();

  Sizes sizes_;
  const Stream& stream_;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  std::vector<std::weak_ptr<Slab>> slabs_;
};

}  // namespace noria::cuda
