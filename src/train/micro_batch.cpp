#include "train/micro_batch.h"

#include <utility>

namespace noria {
namespace {

struct PageSizes {
  explicit PageSizes(const Architecture& model) {
    for (const KvShape& shape : model.kv_layers()) {
      const auto* net = std::get_if<RecurrentShape>(&shape);
      size_t& bytes = net != nullptr ? recurrent : attention;
      bytes = std::max(bytes, round_up(PagePool::page_bytes(shape), 256));
      if (net != nullptr) recurrent_pages = std::max(recurrent_pages, 2 * net->key_heads);
    }
  }

  size_t attention = 0;
  size_t recurrent = 0;
  size_t recurrent_pages = 0;
};

}  // namespace

size_t LayerPages::row_bytes(const Architecture& model) {
  return divide_up(PageSizes(model).attention, MicroBatch::rows_per_page);
}

size_t LayerPages::fixed_bytes(const Architecture& model) {
  const PageSizes sizes(model);
  return sizes.attention + sizes.recurrent_pages * sizes.recurrent;
}

LayerPages::LayerPages(const Architecture& model, Backend& backend, size_t rows)
    : attention(MicroBatch::pages_for(rows)), recurrent(PageSizes(model).recurrent_pages) {
  const PageSizes sizes(model);
  const Buffer memory =
      backend.allocate(attention.size() * sizes.attention + recurrent.size() * sizes.recurrent);
  std::byte* next = memory.get();
  for (Buffer& page : attention) page = {memory, std::exchange(next, next + sizes.attention)};
  for (Buffer& page : recurrent) page = {memory, std::exchange(next, next + sizes.recurrent)};
}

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
  std::span<const Buffer> free = pages_.attention;
  size_t row = 0;
  for (const size_t length : batch.lengths) {
    runs.push_back({row, length, 0, 0, free.first(divide_up(length, AttentionShape::page_slots)), {}});
    free = free.subspan(runs.back().pages.size());
    row += length;
  }
  backend.attend(shape, std::move(runs), input, output);
}

void MicroPass::recur(const RecurrentShape& shape, size_t /*layer*/, const RecurrentInput& input,
                      Matrix output) {
  size_t row = 0;
  for (const size_t length : batch.lengths) {
    backend.recur(shape, {{row, length, 0, 0, pages_.recurrent, {}}}, input, output);
    row += length;
  }
}

}  // namespace noria
