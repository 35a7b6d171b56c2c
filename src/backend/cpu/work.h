#pragma once

#include <algorithm>
#include <optional>

#include "backend/cpu/kernels.h"

// How an operation is cut into items for the threads.
namespace noria::cpu {

// Cuts `total` into `parts` equal ranges, or fewer, that start on multiples of `unit`.
struct Split {
  Split(size_t whole, size_t parts, size_t unit = 1)
      : total(whole), step(round_up(divide_up(whole, parts), unit)) {}

  size_t count() const { return divide_up(total, step); }
  size_t first(size_t part) const { return part * step; }
  size_t size(size_t part) const { return std::min(step, total - first(part)); }

  template <class Rows>
  Rows rows(Rows matrix, size_t part) const {
    return matrix.row_range(first(part), size(part));
  }

  size_t total;
  size_t step;
};

// All that the threads need of one call for attention.
struct AttentionWork {
  AttentionWork(const AttentionShape& shape, std::vector<KvRun> runs, std::optional<KvWindow> window,
                const AttentionInput& input)
      : shape(shape), runs(std::move(runs)), window(std::move(window)), input(input) {}

  void divide(unsigned threads, Matrix output) {
    const std::vector<std::span<const KvRun>> sequences = by_sequence(runs);
    // Where KV heads are too few to go round, the threads share their queries.
    const size_t least_parts = divide_up(threads, shape.kv_heads * sequences.size());
    for (const std::span<const KvRun> own : sequences) {
      const size_t rows = own.back().first_row + own.back().rows - own.front().first_row;
      const size_t count = rows * (shape.heads / shape.kv_heads);
      const Split queries(count, std::max(least_parts, divide_up(count, most_queries)));
      // A head's pages stay in the cache from part to part. The latest queries have the most to read.
      for (size_t head = 0; head < shape.kv_heads; ++head) {
        for (size_t part = queries.count(); part-- > 0;) {
          parts.push_back({&shape, own, window ? &*window : nullptr, head, queries.first(part),
                           queries.size(part), &input, output});
        }
      }
    }
  }

  AttentionShape shape;
  std::vector<KvRun> runs;
  std::optional<KvWindow> window;
  AttentionInput input;
  std::vector<AttentionPart> parts;
};

}  // namespace noria::cpu
