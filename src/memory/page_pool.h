#pragma once

#include <span>

#include "backend/backend.h"
#include "memory/spill_file.h"

namespace noria {

// Makes the KV pages of one model's sequences, counts what they take however they are shared, and moves them
// to a disk. It must outlive them.
class PagePool {
 public:
  // What is kept about a page in memory, and about a place in the file.
  static constexpr size_t record_bytes = 128;

  // Pages go to the disk `window_bytes` at a time, which must hold the largest.
  PagePool(Backend& backend, std::span<const KvShape> layers, size_t window_bytes = 0,
           std::filesystem::path spill_folder = {})
      : backend_(backend),
        layers_(layers),
        window_bytes_(window_bytes),
        spill_folder_(std::move(spill_folder)) {}
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // What a page takes in memory or in the file.
  static size_t stride(const KvShape& shape);
  static size_t page_bytes(const KvShape& shape) {
    return std::visit([](const auto& own) { return own.page_bytes(); }, shape);
  }

  Backend& backend() const { return backend_; }
  std::span<const KvShape> layers() const { return layers_; }
  size_t bytes() const { return bytes_; }
  size_t spilled_bytes() const { return spilled_bytes_; }  // All that was ever written.

  Buffer allocate(size_t layer);

  // Writes as many of these pages as a window holds.
  SpilledPages spill(size_t layer, size_t first_page, std::span<const Buffer> pages);

  // Call after the last of some spills. Until then, their pages may be in the page cache.
  void flush() const;

  // Copies a page from the file to `room`, which is aligned to a block.
  void read(size_t layer, const SpilledPages& spilled, size_t page, std::byte* room) const;
  const File& file() const { return file_->reader(); }

 private:
  template <class Value>
  std::shared_ptr<Value> counted(std::shared_ptr<Value> owner, size_t bytes);

  Backend& backend_;
  std::span<const KvShape> layers_;
  size_t window_bytes_;
  std::filesystem::path spill_folder_;
  std::shared_ptr<SpillFile> file_;
  size_t bytes_ = 0;
  size_t spilled_bytes_ = 0;
};

}  // namespace noria
