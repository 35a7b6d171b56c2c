#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace noria {

// A file that is written at given offsets, by any thread. Every failure throws an Error that names it.
class WritableFile {
 public:
  // `flags` are those of open(2). `advice` ends each message.
  WritableFile(std::filesystem::path path, int flags, unsigned mode = 0666, std::string advice = "");
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;
  ~WritableFile();

  void write(size_t offset, std::span<const std::byte> bytes) const;

  // Waits until all that was written is on the disk, and leaves none of it in the page cache.
  void flush() const;

  // Gives all of its blocks back.
  void clear() const noexcept;

  // For the error that errno holds.
  [[noreturn]] void fail_to_write() const;

 private:
  std::filesystem::path path_;
  std::string advice_;
  int descriptor_;
};

}  // namespace noria
