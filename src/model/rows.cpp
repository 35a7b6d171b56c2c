#include "model/rows.h"

#include <stdexcept>
#include <unordered_map>

namespace noria {

void append_chain(std::vector<Row>& rows, KvCache& sequence, std::span<const int32_t> tokens,
                  size_t vocabulary) {
  for (size_t position = sequence.length(); position < tokens.size(); ++position) {
    const auto parent = position > sequence.length() ? std::optional(rows.size() - 1) : std::nullopt;
    rows.push_back(
        {std::min(static_cast<size_t>(tokens[position]), vocabulary - 1), position, &sequence, parent});
  }
}

RowLayout::RowLayout(std::span<const Row> rows, size_t done)
    : rows_(rows), done_(done), displaced_(rows.size()) {
  struct Slots {
    size_t taken = 0;
    size_t written = 0;
    std::vector<size_t> stops;
  };
  std::unordered_map<KvCache*, Slots> sequences;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    if (row.parent && (*row.parent >= i || rows[*row.parent].sequence != row.sequence)) {
      throw std::logic_error("a row's parent must be an earlier row of its sequence");
    }
    if (row.position != (row.parent ? rows[*row.parent].position + 1 : row.sequence->length())) {
      throw std::logic_error("a row must stand directly after its parent");
    }
    Slots& slots = sequences[row.sequence];
    const size_t slot = row.sequence->length() + slots.taken++;
    if (row.parent) displaced_[i] = displaced_[*row.parent];
    if (slot != row.position) displaced_[i].push_back({slot, row.position});
    if (i < done) {
      ++slots.written;
      continue;
    }

    const bool follows = i > done && row.parent == i - 1;
    if (!follows && slots.taken > 1 && row.sequence->is_recurrent())
      throw std::logic_error("the rows of a recurrent sequence must be one chain, in one pass");
    const bool follows_stop = follows && rows[i - 1].is_stop && row.sequence->is_recurrent();
    if (follows_stop) slots.stops.push_back(slots.taken - 1);
    if (follows && !follows_stop) {
      ++runs_.back().rows;
    } else {
      runs_.push_back({i - done, 1, row.position, slot, {}, {}});
      stages_.push_back(slots.stops.size());
    }
    runs_.back().displaced = displaced_[i];
  }
  for (auto& [sequence, slots] : sequences)
    sequence->extend(slots.taken, slots.written, std::move(slots.stops));
}

std::vector<KvRun> RowLayout::runs(size_t layer) const {
  std::vector<KvRun> runs = runs_;
  for (KvRun& run : runs) {
    const std::span<const SpilledPages> spilled = sequence_of(run).spilled(layer);
    run.pages = sequence_of(run).pages(layer);
    run.first_page = spilled.empty() ? 0 : spilled.back().end_page();
  }
  return runs;
}

std::vector<KvRun> RowLayout::runs(size_t layer, size_t stage) const {
  std::vector<KvRun> runs;
  for (size_t i = 0; i < runs_.size(); ++i) {
    if (stages_[i] == stage) runs.emplace_back(runs_[i]).pages = sequence_of(runs_[i]).pages(layer, stage);
  }
  return runs;
}

void RowLayout::commit(size_t row) const {
  KvCache& sequence = *rows_[row].sequence;
  sequence.commit(rows_[row].position + 1 - sequence.length(), displaced_[row]);
}

}  // namespace noria
