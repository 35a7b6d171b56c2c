#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace noria {

// Finds the entries of a ZIP archive, so that they can be read in place. Checksums are not verified.
class ZipDirectory {
 public:
  static constexpr size_t largest = 32 * MiB;

  struct Range {
    size_t offset = 0;
    size_t bytes = 0;
  };

  explicit ZipDirectory(const File& file);
  ZipDirectory(const ZipDirectory&) = delete;
  ZipDirectory& operator=(const ZipDirectory&) = delete;

  // The name of the entry that the directory lists first.
  std::string_view first_name() const { return first_name_; }

  // Where an entry's data lies in the file. Fails if it is compressed or encrypted.
  std::optional<Range> find(std::string_view name) const;

 private:
  struct Entry {
    std::string_view name;
    size_t header = 0;
    size_t bytes = 0;
    bool plain = false;
  };

  Range locate_directory() const;
  Entry take_entry(std::string_view& rest) const;
  [[noreturn]] void damaged(std::string_view part) const;

  const File& file_;
  size_t data_end_ = 0;
  std::string directory_;  // The names point into this.
  std::string_view first_name_;
  std::vector<Entry> entries_;  // Sorted by name.
};

}  // namespace noria
