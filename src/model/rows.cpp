#include "model/rows.h"

#include <stdexcept>
#include <unordered_map>

namespace noria {

RowLayout::RowLayout(std::span<const Row> rows) : rows_(rows), displaced_(rows.size()) {
  std::unordered_map<KvCache*, size_t> taken;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    if (row.parent && (*row.parent >= i || rows[*row.parent].sequence != row.sequence)) {
      throw std::logic_error("a row's parent must be an earlier row of its sequence");
    }
    if (row.position != (row.parent ? rows[*row.parent].position + 1 : row.sequence->length())) {
      throw std::logic_error("a row must stand directly after its parent");
    }
    const size_t slot = row.sequence->length() + taken[row.sequence]++;
    if (row.parent) displaced_[i] = displaced_[*row.parent];
    const bool follows = row.parent && *row.parent + 1 == i;
    if (!follows && slot != row.sequence->length() && row.sequence->is_recurrent())
      throw std::logic_error("the rows of a recurrent sequence must be one run");
    if (slot != row.position) displaced_[i].push_back({slot, row.position});

    if (follows) {
      ++runs_.back().rows;
    } else {
      runs_.push_back({i, 1, row.position, slot, {}, {}});
    }
    runs_.back().displaced = displaced_[i];
  }
  for (const auto& [sequence, slots] : taken) sequence->extend(slots);
}

std::vector<KvRun> RowLayout::runs(size_t layer) const {
  std::vector<KvRun> runs = runs_;
  for (KvRun& run : runs) run.pages = rows_[run.first_row].sequence->pages(layer);
  return runs;
}

void RowLayout::commit(size_t row) const {
  KvCache& sequence = *rows_[row].sequence;
  sequence.commit(rows_[row].position + 1 - sequence.length(), displaced_[row]);
}

}  // namespace noria
