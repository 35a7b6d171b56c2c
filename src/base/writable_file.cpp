#include "base/writable_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <tuple>

#include "base/fail.h"
#include "base/os.h"

namespace noria {

WritableFile::WritableFile(std::filesystem::path path, int flags, unsigned mode, std::string advice)
    : path_(std::move(path)),
      advice_(std::move(advice)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CLOEXEC | flags, mode)) {
  if (descriptor_ < 0) fail_to_write();
}

WritableFile::~WritableFile() { close(descriptor_); }

void WritableFile::write(size_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t put =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) fail_to_write();
    if (put > 0) done += static_cast<size_t>(put);
  }
}

void WritableFile::flush() const {
  if (fsync(descriptor_) != 0) fail_to_write();
  os::drop_cached(descriptor_, 0, 0);
}

void WritableFile::clear() const noexcept { std::ignore = ftruncate(descriptor_, 0); }

void WritableFile::fail_to_write() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write ", path_.string(), ": ", reason, advice_);
}

}  // namespace noria
