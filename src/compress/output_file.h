#pragma once

#include <cstddef>
#include <filesystem>

namespace noria {

// A file that takes its name only when it is whole, and is removed if it never is. Any thread may write.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(size_t offset, const void* data, size_t bytes) const;

  // Waits until all that was written is on the disk.
  void flush() const;
  void commit();

 private:
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_;
};

}  // namespace noria
