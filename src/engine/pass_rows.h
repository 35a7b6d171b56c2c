#pragma once

#include <deque>

#include "engine/prefix_cache.h"
#include "engine/schedule.h"
#include "model/rows.h"

namespace noria {

// A schedule as rows for the decoder: where their logits go, and which of them are kept.
class PassRows {
 public:
  struct Outcome {
    size_t tokens = 0;
    size_t accepted = 0;
  };

  // `draft_logits` has a row for each draft.
  PassRows(const Schedule& schedule, size_t vocabulary, std::span<float> draft_logits);

  std::span<const Row> all() const { return rows_; }
  void deliver(size_t first_token, Matrix logits);

  // Picks tokens, and keeps the rows that led to them.
  Outcome commit(const RowLayout& layout, PrefixCache& prefixes) const;

 private:
  void add_own_tokens(const Schedule::Share& share);
  void add_drafts(const Schedule::Share& share, std::span<float> logits);

  const Schedule& schedule_;
  size_t vocabulary_;
  std::span<float> draft_logits_;
  std::vector<Row> rows_;
  size_t asking_ = 0;
  std::vector<std::pair<size_t, float*>> destinations_;  // Each with its place among the rows that ask.
  std::deque<std::pair<size_t, Scorer::Row>> scored_;
};

}  // namespace noria
