#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace noria {

// What one sequence remembers, in pages that are allocated as they are used. Each layer has its own shape and
// its own list of pages. A copy shares its pages with the original until either writes to one.
class KvCache {
 public:
  KvCache(Backend& backend, std::span<const KvShape> layers)
      : backend_(&backend), shapes_(layers), pages_(layers.size()) {}

  // The memory that a sequence of this many tokens takes, in a pass that adds the last `new_tokens`.
  static size_t bytes(std::span<const KvShape> layers, size_t tokens, size_t new_tokens);

  // The tokens that have been committed.
  size_t length() const { return length_; }

  // A recurrent state can follow only one chain of rows, and only all of it.
  bool is_recurrent() const;

  std::span<const Buffer> pages(size_t layer) const { return pages_[layer]; }

  // Makes `slots` more slots writable. What a pass writes to them counts only once it is committed.
  void extend(size_t slots);

  // Keeps the next `tokens` positions, after moving the `displaced` ones among them into place. Frees the
  // pages that have left their layer's window.
  void commit(size_t tokens, const std::vector<Displaced>& displaced = {});

  // Whether all that the token after this prefix would see is still here.
  bool can_truncate(size_t length) const;

  // Goes back to such a prefix, and frees the pages after it.
  void truncate(size_t length);

 private:
  void extend(const AttentionShape& shape, std::vector<Buffer>& pages);
  void extend(const RecurrentShape& shape, std::vector<Buffer>& pages);

  Backend* backend_;
  std::span<const KvShape> shapes_;
  std::vector<std::vector<Buffer>> pages_;
  size_t length_ = 0;
  size_t new_slots_ = 0;
};

}  // namespace noria
