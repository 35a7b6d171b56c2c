#pragma once

#include <functional>
#include <span>

#include "backend/cuda/kernels.h"
#include "backend/cuda/memory.h"

namespace noria::cuda {

// Sends small lists to the card. Each stays valid for the kernels that are queued before the next `clear`.
class TableWriter {
 public:
  TableWriter(Memory& memory, const Stream& stream)
      : stream_(stream), room_(memory.allocate(Sizes::table_bytes)) {}

  void clear() { used_ = 0; }

  template <class T>
  const T* write(const std::vector<T>& items) {
    const size_t bytes = items.size() * sizeof(T);
    if (used_ + bytes > Sizes::table_bytes) fail("a pass uses more KV pages than the GPU back end can list");
    std::byte* address = room_.get() + used_;
    if (bytes > 0) stream_.copy(address, items.data(), bytes);
    used_ += bytes;
    return reinterpret_cast<const T*>(address);
  }

 private:
  const Stream& stream_;
  Buffer room_;
  size_t used_ = 0;
};

// Runs the attention and recurrence kernels over pages that may be on the card or in RAM. Those in RAM are
// brought to the card a window at a time, so a context can be of any length.
class PagedAttention {
 public:
  PagedAttention(const Sizes& sizes, Memory& memory, TableWriter& tables, const Stream& stream);

  void attend(const AttentionShape& shape, std::span<const KvRun> runs, const AttentionInput& input,
              Matrix output);
  void attend_to_window(const AttentionShape& shape, std::vector<KvRun> runs, const KvWindow& window,
                        const AttentionInput& input, Matrix output);
  void recur(const RecurrentShape& shape, std::span<const KvRun> runs, const RecurrentInput& input,
             Matrix output);
  void settle(const AttentionShape& shape, std::span<const Buffer> pages, std::span<const Displaced> tokens);

 private:
  struct Window {
    size_t first = 0;
    size_t end = 0;
  };

  using Kernel = std::function<void(const KvTables&)>;

  // Whether all that it attends to is on the card.
  bool on_card(const KvRun& run) const;

  // Calls `together` for the runs whose pages are all on the card, and `apart` for each of the others.
  void dispatch(std::span<const KvRun> runs, const Kernel& together,
                const std::function<void(const KvRun&)>& apart);
  void in_windows(size_t bytes, const KvRun& run, Window pages, bool written, const Kernel& kernel);
  KvTables describe(std::span<const KvRun> runs, Window window, const std::vector<std::byte*>& staged);

  // Stages a window of a run's pages, and those of its displaced tokens, around a kernel.
  void with_staged(size_t bytes, const KvRun& run, Window window, bool written, const Kernel& kernel);

  size_t staged_pages_;
  Memory& memory_;
  TableWriter& tables_;
  const Stream& stream_;
  Buffer staging_;
  Buffer softmax_;
};

}  // namespace noria::cuda
