#pragma once

#include <functional>
#include <span>
#include <vector>

#include "memory/page_pool.h"

namespace noria {

// What one sequence remembers, in pages that are allocated as they are used. Each layer has its own shape and
// its own list of pages. A copy shares its pages with the original until either writes to one.
class KvCache {
 public:
  explicit KvCache(PagePool& pool) : pool_(&pool), layers_(pool.layers().size()) {}

  // What the pages of a sequence of this many tokens take, in a pass that adds the last `new_tokens`.
  static size_t bytes(std::span<const KvShape> layers, size_t tokens, size_t new_tokens);

  // The most that its lists of pages take, if none is on the disk, and if all are.
  static size_t list_bytes(std::span<const KvShape> layers, size_t tokens, bool spilled);

  // A recurrent state can follow only one chain of rows, and can stop only where it was told to.
  static bool is_recurrent(std::span<const KvShape> layers);
  bool is_recurrent() const { return is_recurrent(pool_->layers()); }

  // Whether a sequence may lose what it would need to go back.
  static bool forgets(std::span<const KvShape> layers);

  // The tokens that have been committed.
  size_t length() const { return length_; }

  PagePool& pool() const { return *pool_; }

  // A recurrent layer has a stage for each stop, and one more.
  std::span<const Buffer> pages(size_t layer, size_t stage = 0) const;

  // A layer's first pages, if they are on the disk.
  std::span<const SpilledPages> spilled(size_t layer) const { return layers_[layer].spilled; }
  bool has_spilled() const;

  // What its lists take now, and its part of the pages that it has or shares.
  size_t list_bytes() const;
  size_t share_of_pages() const;

  // The most that `extend` would add to the pool.
  size_t growth(size_t slots, size_t stops = 0) const;

  // Makes `slots` more slots writable, of which the first `written` keep what earlier passes wrote. That
  // counts only once it is committed. A recurrent state is also kept after each of `stops` slots.
  void extend(size_t slots, size_t written = 0, std::vector<size_t> stops = {});

  // Keeps the next `tokens` positions, after moving the `displaced` ones among them into place. Frees the
  // pages that have left their layer's window.
  void commit(size_t tokens, const std::vector<Displaced>& displaced = {});

  // The longest prefix, of at most `limit` tokens, that it can go on from.
  size_t reusable(size_t limit) const;

  // Goes back to such a prefix, and frees all that is not part of it.
  void truncate(size_t length);

  // Moves the oldest pages of the fullest layer to the disk, and for each of `others` that shares them too.
  // Returns false if none is left to move.
  bool spill(std::span<KvCache* const> others = {});

  // Reads back all that is on the disk, and says what that would add to the pool.
  void restore();
  size_t restored_bytes() const;

  // Gives the bytes of each page that it needs to go on, in an order that depends on its length alone.
  void save(const std::function<void(std::span<const std::byte>)>& write) const;

  // Becomes a sequence that was saved. It spills whenever the pool takes more than `room`.
  void load(size_t length, size_t room, const std::function<void(std::span<std::byte>)>& read);

 private:
  struct Layer {
    std::vector<Buffer> pages;  // Null where they are forgotten or on the disk.
    std::vector<SpilledPages> spilled;
    size_t first_kept = 0;

    size_t first_in_memory() const { return spilled.empty() ? first_kept : spilled.back().end_page(); }
  };

  const AttentionShape* attention(size_t layer) const {
    return std::get_if<AttentionShape>(&pool_->layers()[layer]);
  }
  size_t state_pages(size_t layer) const {
    return 2 * std::get<RecurrentShape>(pool_->layers()[layer]).key_heads;
  }
  void extend_attention(size_t layer, size_t written);
  void extend_state(size_t layer);
  void commit_state(size_t layer, size_t stage);
  void forget_unseen(size_t layer);
  void replace(size_t layer, std::span<const Buffer> written, SpilledPages spilled);

  PagePool* pool_;
  std::vector<Layer> layers_;
  size_t length_ = 0;
  std::vector<size_t> stage_ends_;  // The stops of the last `extend`, and then all of its slots.
};

}  // namespace noria
