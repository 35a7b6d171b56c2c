#include "memory/spill_file.h"

#include <unistd.h>

#include <cstdlib>

#include "base/fail.h"
#include "base/os.h"

namespace noria {

std::shared_ptr<SpillFile> SpillFile::create(const std::filesystem::path& folder, size_t place_bytes,
                                             const std::string& contents) {
  const std::filesystem::path usual = "/var/tmp";
  for (const std::filesystem::path& candidate : {folder, usual}) {
    std::error_code ignored;
    if (candidate.empty()) continue;
    std::filesystem::create_directories(candidate, ignored);
    if (os::is_in_memory(candidate)) continue;
    std::string name = (candidate / "noria-spill-XXXXXX").string();
    const int descriptor = mkstemp(name.data());
    if (descriptor < 0) continue;
    close(descriptor);
    const std::shared_ptr<const char> unlinked(name.c_str(), unlink);
    return std::make_shared<SpillFile>(name, place_bytes, contents);
  }
  fail("there is more ", contents,
       " than the memory budget holds, and no file for the rest can be made on a disk in ",
       folder.empty() ? "" : folder.string() + " or ", usual.string());
}

SpillFile::SpillFile(const std::filesystem::path& path, size_t place_bytes, const std::string& contents)
    : writer_(path, 0, 0, "; it holds the " + contents + " that the memory budget has no room for"),
      reader_(path),
      place_bytes_(place_bytes) {}

SpillFile::Place SpillFile::take_place() {
  if (free_.empty()) {
    if (free_.capacity() <= places_) free_.reserve(2 * places_ + 1);  // So that giving back never allocates.
    free_.push_back(places_++ * place_bytes_);
  }
  auto offset = std::make_unique<size_t>(free_.back());
  free_.pop_back();
  return {offset.release(), [file = shared_from_this()](const size_t* freed) {
            file->give_back(*std::unique_ptr<const size_t>(freed));
          }};
}

void SpillFile::give_back(size_t offset) noexcept {
  free_.push_back(offset);
  if (free_.size() < places_) return;
  free_.clear();
  places_ = 0;
  writer_.clear();
}

}  // namespace noria
