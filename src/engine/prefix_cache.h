#pragma once

#include <list>
#include <span>
#include <vector>

#include "memory/kv_cache.h"
#include "noria/scoring.h"

namespace noria {

// Finds the known sequence that has computed the most of some tokens.
class PrefixSearch {
 public:
  explicit PrefixSearch(std::span<const Token> tokens) : tokens_(tokens) {}

  // Returns how many tokens the two have in common, or 0 if that is no more than is reusable already.
  size_t consider(std::span<const Token> tokens, const KvCache& sequence);

  size_t reusable() const { return reusable_; }
  const KvCache* best() const { return best_; }

  // A sequence may have had more in common, and have forgotten it.
  size_t longest_common() const { return longest_common_; }

  // Makes `sequence` share the best prefix.
  void share_with(KvCache& sequence) const;

 private:
  std::span<const Token> tokens_;
  const KvCache* best_ = nullptr;
  size_t reusable_ = 0;
  size_t longest_common_ = 0;
};

// Sequences that no request is using, kept in case a later one starts in the same way.
class PrefixCache {
 public:
  static constexpr size_t most_entries = 256;

  // `tokens` start with those that the sequence has committed.
  void keep(std::span<const Token> tokens, KvCache sequence);

  // The entry that it finds counts as used. Of equals, what `search` has found already stays the best.
  PrefixSearch search(PrefixSearch search);
  PrefixSearch search(std::span<const Token> tokens) { return search(PrefixSearch(tokens)); }

  // Beside their pages.
  size_t record_bytes() const { return record_bytes_; }

  // Drops the least recently used until the rest take `room`. What the last request left stays.
  void trim(size_t room);

  // Each returns false if it found nothing to do.
  bool drop_oldest();
  bool drop_older();  // Than those of the last request.
  bool spill_latest();

  // Spills a sequence, and the entries that share its pages.
  bool spill_with(KvCache& sequence);

  void clear() { *this = {}; }

 private:
  struct Entry {
    std::vector<Token> tokens;
    KvCache sequence;

    size_t record_bytes() const { return tokens.size() * sizeof(Token) + sequence.list_bytes(); }
  };

  std::list<Entry>::iterator drop(std::list<Entry>::iterator entry);

  // One that forgets also leaves the ends of its system prompt and of its last message.
  size_t left_by_a_request() const {
    return KvCache::forgets(entries_.back().sequence.pool().layers()) ? 3 : 1;
  }

  std::list<Entry> entries_;  // The least recently used first.
  size_t record_bytes_ = 0;
  bool is_trimmed_ = true;
};

}  // namespace noria
