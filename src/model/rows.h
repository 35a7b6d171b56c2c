#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "memory/kv_cache.h"

namespace noria {

// One token of a pass. Prefill, decoding, batches and draft trees are all lists of these.
struct Row {
  size_t token = 0;
  size_t position = 0;
  KvCache* sequence = nullptr;

  // The earlier row of this pass that it follows. With none, it follows the sequence's committed tokens.
  std::optional<size_t> parent;

  bool wants_logits = false;
};

// Where the rows of a pass keep their KV. A sequence's rows take its next slots in order, so a chain lies
// at its own positions, and only the later branches of a tree are displaced.
class RowLayout {
 public:
  // Also makes those slots writable.
  explicit RowLayout(std::span<const Row> rows);

  std::span<const Row> rows() const { return rows_; }
  std::vector<KvRun> runs(size_t layer) const;

  // After the pass: keeps this row and its ancestors in their sequence, and drops its other rows.
  void commit(size_t row) const;

 private:
  std::span<const Row> rows_;
  std::vector<std::vector<Displaced>> displaced_;  // For each row, among it and its ancestors.
  std::vector<KvRun> runs_;
};

}  // namespace noria
