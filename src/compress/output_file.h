#pragma once

#include <cstddef>
#include <filesystem>

#include "base/writable_file.h"

namespace noria {

// A file that takes its name only when it is whole, and is removed if it never is. Any thread may write.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(size_t offset, const void* data, size_t bytes) const {
    file_.write(offset, {static_cast<const std::byte*>(data), bytes});
  }

  // Waits until all that was written is on the disk.
  void flush() const { file_.flush(); }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  WritableFile file_;
};

}  // namespace noria
