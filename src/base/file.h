#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "base/sizes.h"

namespace noria {

// A read-only file. Any thread may read. Every failure, a short read included, throws an Error naming it.
class File {
 public:
  // Direct reads start and end on multiples of this, in the file and in memory.
  static constexpr size_t block = 4 * KiB;

  // Enough room for `stream` to read `bytes` from any offset.
  static constexpr size_t room_for(size_t bytes) { return round_up(bytes, block) + block; }

  // Raises the process's limit on descriptors, if it can, so that this many files fit under it.
  static void allow_open(size_t files);

  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  std::string name() const { return path_.string(); }
  size_t size() const { return size_; }
  int64_t modified() const { return modified_; }

  // A small read, through the page cache. `expect` starts one early.
  void read(size_t offset, size_t bytes, void* destination) const;
  void expect(size_t offset, size_t bytes) const;

  // A large read that leaves nothing in the page cache. It fills `room`, which is aligned to a block, with
  // the blocks that enclose the range, and returns where the range starts.
  const std::byte* stream(size_t offset, size_t bytes, std::byte* room) const;

  // Fails if the file was written to since it was opened.
  void check_unchanged() const;

 private:
  // Reads at least `needed` and at most `wanted` bytes. Returns 0 or an errno.
  int read_from(int descriptor, size_t offset, size_t needed, size_t wanted, std::byte* destination) const;
  void check(int error) const;

  std::filesystem::path path_;
  int cached_ = -1;
  int direct_ = -1;
  mutable std::atomic<bool> direct_works_ = false;
  size_t size_ = 0;
  int64_t modified_ = 0;
};

}  // namespace noria
