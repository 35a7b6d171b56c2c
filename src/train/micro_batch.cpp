#include "train/micro_batch.h"

#include <stdexcept>

namespace noria {

std::vector<MicroBatch> MicroBatch::deal(std::span<const Example> examples, size_t most_rows) {
  std::vector<MicroBatch> batches;
  size_t rows = 0;
  size_t pages = 0;
  for (const Example& example : examples) {
    size_t length = minus_or_zero(example.labels.size(), 1);
    while (length > 0 && example.labels[length] == Example::ignored) --length;
    if (length == 0) continue;
    const size_t own_pages = divide_up(length, AttentionShape::page_slots);
    if (batches.empty() || batches.back().rows.size() + length > most_rows ||
        pages + own_pages > pages_for(most_rows)) {
      batches.emplace_back().first_row = rows;
      pages = 0;
    }
    MicroBatch& batch = batches.back();
    for (size_t position = 0; position < length; ++position) {
      if (const Token label = example.labels[position + 1]; label != Example::ignored)
        batch.labels.push_back({batch.rows.size(), static_cast<size_t>(label)});
      batch.rows.push_back({static_cast<size_t>(example.tokens[position]), position, nullptr, {}});
    }
    batch.lengths.push_back(length);
    rows += length;
    pages += own_pages;
  }
  return batches;
}

void MicroPass::attend(const AttentionShape& shape, size_t /*layer*/, AttentionInput input, Matrix output) {
  std::vector<KvRun> runs;
  std::span<const Buffer> free = pages_;
  size_t row = 0;
  for (const size_t length : batch.lengths) {
    runs.push_back({row, length, 0, 0, free.first(divide_up(length, AttentionShape::page_slots)), {}});
    free = free.subspan(runs.back().pages.size());
    row += length;
  }
  backend.attend(shape, std::move(runs), input, output);
}

void MicroPass::recur(const RecurrentShape& /*shape*/, size_t /*layer*/, const RecurrentInput& /*input*/,
                      Matrix /*output*/) {
  throw std::logic_error("a recurrent model was not refused");
}

}  // namespace noria
