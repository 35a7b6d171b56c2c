#pragma once

#include <algorithm>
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

  // It may be committed without the rows after it, even if the sequence is recurrent.
  bool is_stop = false;
};

// Adds a row for each of `tokens` that the sequence lacks. Those outside the vocabulary count as its last.
void append_chain(std::vector<Row>& rows, KvCache& sequence, std::span<const int32_t> tokens,
                  size_t vocabulary);

// Where the rows of a pass keep their KV. A sequence's rows take its next slots in order, so a chain lies
// at its own positions, and only the later branches of a tree are displaced.
class RowLayout {
 public:
  // Also makes those slots writable. The first `done` rows were in earlier passes, and are not committed.
  explicit RowLayout(std::span<const Row> rows, size_t done = 0);

  // Those of this pass.
  std::span<const Row> rows() const { return rows_.subspan(done_); }

  // In an attention layer, all of them.
  std::vector<KvRun> runs(size_t layer) const;

  // A recurrent layer takes them in stages, since a run after a stop needs the state before it.
  size_t stages() const {
    return stages_.empty() ? 0 : *std::max_element(stages_.begin(), stages_.end()) + 1;
  }
  std::vector<KvRun> runs(size_t layer, size_t stage) const;

  const KvCache& sequence_of(const KvRun& run) const { return *rows()[run.first_row].sequence; }

  // After the pass: keeps this row and its ancestors in their sequence, and drops its other rows.
  void commit(size_t row) const;

 private:
  std::span<const Row> rows_;
  size_t done_;
  std::vector<std::vector<Displaced>> displaced_;  // For each row, among it and its ancestors.
  std::vector<KvRun> runs_;
  std::vector<size_t> stages_;  // Of each run.
};

}  // namespace noria
