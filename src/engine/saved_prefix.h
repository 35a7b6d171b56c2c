#pragma once

#include "engine/blueprint.h"
#include "memory/kv_cache.h"

namespace noria {

// A sequence's tokens and KV in a file. It is a cache: one that does not suit is refused, and computed again.
//
// A header of four 64-bit words (a magic, the format's version, a fingerprint of all that the KV's bits
// depend on, and the length) is followed by the tokens, the pages in KvCache::save's order, and a checksum.
class SavedPrefix {
 public:
  static void append(const std::filesystem::path& path, const Blueprint& blueprint,
                     std::span<const Token> tokens, const KvCache& sequence);

  // Reads as far as the tokens.
  SavedPrefix(const std::filesystem::path& path, size_t offset, const Blueprint& blueprint);

  const std::vector<Token>& tokens() const { return tokens_; }
  void read(KvCache& sequence, size_t room);

 private:
  void read(std::span<std::byte> bytes);

  File file_;
  size_t offset_;
  uint64_t checksum_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace noria
