#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/fail.h"
#include "base/os.h"
#include "noria/scoring.h"

namespace noria {

LogitsFile::LogitsFile(std::filesystem::path path, bool writable)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_CLOEXEC | (writable ? O_RDWR | O_CREAT : O_RDONLY), 0666)) {
  if (descriptor_ < 0) fail_to("open");
}

LogitsFile::~LogitsFile() { close(descriptor_); }

void LogitsFile::write(size_t offset, std::span<const float> values) const {
  const auto bytes = std::as_bytes(values);
  for (size_t done = 0; done < bytes.size();) {
    const auto place = static_cast<off_t>(offset * sizeof(float) + done);
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, place);
    if (count < 0 && errno != EINTR) fail_to("write");
    if (count > 0) done += static_cast<size_t>(count);
  }
}

void LogitsFile::read(size_t offset, std::span<float> values) const {
  const auto bytes = std::as_writable_bytes(values);
  for (size_t done = 0; done < bytes.size();) {
    const auto place = static_cast<off_t>(offset * sizeof(float) + done);
    const ssize_t count = pread(descriptor_, &bytes[done], bytes.size() - done, place);
    if (count < 0 && errno != EINTR) fail_to("read");
    if (count == 0) fail("cannot read ", path_.string(), ": it ends at byte ", place, " or before");
    if (count > 0) done += static_cast<size_t>(count);
  }
}

void LogitsFile::expect(size_t offset, size_t count) const {
  os::start_reading(descriptor_, offset * sizeof(float), count * sizeof(float));
}

void LogitsFile::sync() const {
  if (fsync(descriptor_) != 0) fail_to("write");
}

void LogitsFile::fail_to(const char* verb) const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot ", verb, " ", path_.string(), ": ", reason);
}

}  // namespace noria
