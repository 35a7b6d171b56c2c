#include "backend/cuda/paged_attention.h"

#include <algorithm>
#include <set>

namespace noria::cuda {
namespace {

constexpr size_t page_slots = AttentionShape::page_slots;

}  // namespace

PagedAttention::PagedAttention(const Sizes& sizes, Memory& memory, TableWriter& tables, const Stream& stream)
    : staged_pages_(sizes.staged_pages),
      memory_(memory),
      tables_(tables),
      stream_(stream),
      staging_(memory.allocate(sizes.staging_bytes())),
      softmax_(memory.allocate(sizes.softmax_bytes())) {}

void PagedAttention::attend(const AttentionShape& shape, std::span<const KvRun> runs,
                            const AttentionInput& input, Matrix output) {
  const auto store = [&](const KvTables& tables) { store_kv(stream_, shape, tables, input); };
  const auto read = [&](const KvTables& tables) {
    cuda::attend(stream_, shape, tables, input, output, reinterpret_cast<float*>(softmax_.get()));
  };
  const auto both = [&](const KvTables& tables) {
    store(tables);
    read(tables);
  };
  const auto pages_of = [](size_t first, size_t end) {
    return Window{first / page_slots, divide_up(end, page_slots)};
  };
  dispatch(runs, both, [&](const KvRun& run) {
    in_windows(shape.page_bytes(), run, pages_of(run.first_slot, run.first_slot + run.rows), true, store);
    const size_t first = std::max(shape.first_visible(run.first_position), run.first_page * page_slots);
    in_windows(shape.page_bytes(), run, pages_of(first, run.first_position + run.rows), false, read);
  });
}

void PagedAttention::attend_to_window(const AttentionShape& shape, std::vector<KvRun> runs,
                                      const KvWindow& window, const AttentionInput& input, Matrix output) {
  for (KvRun& run : runs) run.displaced = {};  // Those lie past every window.
  const size_t end = window.first_page + window.pages;
  for (size_t first = window.first_page; first < end; first += staged_pages_) {
    std::vector<std::byte*> addresses(std::min(end, first + staged_pages_));
    for (size_t page = first; page < addresses.size(); ++page) {
      addresses[page] = staging_.get() + (page - first) * shape.page_bytes();
      stream_.copy(addresses[page], window.page(page), shape.page_bytes());
    }
    cuda::attend(stream_, shape, describe(runs, {first, addresses.size()}, addresses), input, output,
                 reinterpret_cast<float*>(softmax_.get()));
  }
  stream_.synchronize();  // The window's memory is lent only until this returns.
}

void PagedAttention::recur(const RecurrentShape& shape, std::span<const KvRun> runs,
                           const RecurrentInput& input, Matrix output) {
  const auto step = [&](const KvTables& tables) { cuda::recur(stream_, shape, tables, input, output); };
  dispatch(runs, step, [&](const KvRun& run) {
    in_windows(shape.page_bytes(), run, {0, run.pages.size()}, true, step);
  });
}

void PagedAttention::settle(const AttentionShape& shape, std::span<const Buffer> pages,
                            std::span<const Displaced> tokens) {
  const Window positions{tokens.front().position / page_slots, tokens.back().position / page_slots + 1};
  with_staged(shape.page_bytes(), {0, 0, 0, 0, pages, tokens}, positions, true,
              [&](const KvTables& tables) { cuda::settle(stream_, shape, tables); });
}

void PagedAttention::dispatch(std::span<const KvRun> runs, const Kernel& together,
                              const std::function<void(const KvRun&)>& apart) {
  std::vector<KvRun> resident;
  for (const KvRun& run : runs) {
    if (on_card(run)) {
      resident.push_back(run);
    } else {
      apart(run);
    }
  }
  if (!resident.empty()) together(describe(resident, {0, SIZE_MAX}, {}));
}

void PagedAttention::in_windows(size_t bytes, const KvRun& run, Window pages, bool written,
                                const Kernel& kernel) {
  // The other half of the staging area is for displaced tokens.
  const size_t step = staged_pages_ / 2;
  for (size_t first = pages.first; first < pages.end; first += step)
    with_staged(bytes, run, {first, std::min(pages.end, first + step)}, written, kernel);
}

bool PagedAttention::on_card(const KvRun& run) const {
  return run.first_page == 0 && std::none_of(run.pages.begin(), run.pages.end(),
                                             [&](const Buffer& page) { return memory_.is_on_host(page); });
}

KvTables PagedAttention::describe(std::span<const KvRun> runs, Window window,
                                  const std::vector<std::byte*>& staged) {
  std::vector<DeviceRun> described;
  std::vector<std::byte*> pages = staged;
  std::vector<Displaced> displaced;
  size_t longest = 0;
  for (const KvRun& run : runs) {
    described.push_back({run.first_row, run.rows, run.first_position, run.first_slot,
                         pages.size() - staged.size(), displaced.size(), run.displaced.size()});
    if (staged.empty()) {
      for (const Buffer& page : run.pages) pages.push_back(page.get());
    }
    displaced.insert(displaced.end(), run.displaced.begin(), run.displaced.end());
    longest = std::max(longest, run.rows);
  }
  tables_.clear();
  return {tables_.write(described), runs.size(),  longest,   tables_.write(pages),
          tables_.write(displaced), window.first, window.end};
}

void PagedAttention::with_staged(size_t bytes, const KvRun& run, Window window, bool written,
                                 const Kernel& kernel) {
  std::set<size_t> needed;
  for (size_t page = window.first; page < window.end; ++page) needed.insert(page);
  for (const Displaced token : run.displaced) needed.insert(token.slot / page_slots);

  std::vector<std::byte*> addresses(run.pages.size());
  std::vector<size_t> staged;
  for (const size_t page : needed) {
    addresses[page] = run.pages[page].get();
    if (!memory_.is_on_host(run.pages[page])) continue;
    if (staged.size() == staged_pages_)
      fail("a tree of drafts spans more KV pages than the GPU back end can stage");
    addresses[page] = staging_.get() + staged.size() * bytes;
    staged.push_back(page);
    stream_.copy(addresses[page], run.pages[page].get(), bytes);
  }
  kernel(describe({&run, 1}, window, addresses));
  if (!written || staged.empty()) return;
  for (const size_t page : staged) stream_.copy(run.pages[page].get(), addresses[page], bytes);
  stream_.synchronize();  // The next copy from those pages may read them as soon as it is queued.
}

}  // namespace noria::cuda
