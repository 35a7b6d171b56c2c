#pragma once

#include <memory>
#include <vector>

#include "base/file.h"
#include "base/writable_file.h"

namespace noria {

// A file without a name, on a real disk, that holds what memory has no room for. It is gone with the
// process, however that ends.
class SpillFile : public std::enable_shared_from_this<SpillFile> {
 public:
  // The offset of some room in the file, which is free again once the last copy is dropped.
  using Place = std::shared_ptr<const size_t>;

  // Uses `folder`, or /var/tmp if that is empty, in RAM or cannot be written to. Errors name the `contents`.
  static std::shared_ptr<SpillFile> create(const std::filesystem::path& folder, size_t place_bytes,
                                           const std::string& contents = "KV");

  SpillFile(const std::filesystem::path& path, size_t place_bytes, const std::string& contents);

  Place take_place();
  const WritableFile& writer() const { return writer_; }
  const File& reader() const { return reader_; }

 private:
  void give_back(size_t offset) noexcept;

  WritableFile writer_;
  File reader_;
  size_t place_bytes_;
  size_t places_ = 0;
  std::vector<size_t> free_;
};

// Some whole pages of one layer of a sequence, one after the other in the file.
struct SpilledPages {
  SpillFile::Place place;
  uint32_t first_page = 0;
  uint32_t pages = 0;

  size_t end_page() const { return size_t{first_page} + pages; }
};

}  // namespace noria
