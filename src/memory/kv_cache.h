#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace noria {

// One sequence's keys and values, in pages that are allocated as they are used. Each layer has its own
// shape and its own list of pages. A copy shares its pages with the original until either writes to one.
class KvCache {
 public:
  KvCache(Backend& backend, std::span<const AttentionShape> layers)
      : backend_(&backend), shapes_(layers), pages_(layers.size()) {}

  // The memory that a sequence of this many tokens takes.
  static size_t bytes(std::span<const AttentionShape> layers, size_t tokens);

  // The tokens that have been committed.
  size_t length() const { return length_; }

  std::span<const Buffer> pages(size_t layer) const { return pages_[layer]; }

  // Makes `slots` more slots writable. What a pass writes to them counts only once it is committed.
  void extend(size_t slots);

  // Keeps the next `tokens` positions, after moving the `displaced` ones among them into place.
  void commit(size_t tokens, const std::vector<Displaced>& displaced = {});

  // Goes back to a prefix, and frees the pages after it.
  void truncate(size_t length);

 private:
  Backend* backend_;
  std::span<const AttentionShape> shapes_;
  std::vector<std::vector<Buffer>> pages_;
  size_t length_ = 0;
};

}  // namespace noria
