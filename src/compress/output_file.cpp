#include "compress/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/fail.h"

namespace noria {

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_(path_.string() + ".partial"),
      descriptor_(open(partial_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  if (descriptor_ < 0) refuse(errno);
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!partial_.empty()) unlink(partial_.c_str());
}

void OutputFile::write(size_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t put = pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done,
                               static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) refuse(errno);
    if (put > 0) done += static_cast<size_t>(put);
  }
}

void OutputFile::flush() const {
  if (fsync(descriptor_) != 0) refuse(errno);
}

void OutputFile::commit() {
  flush();
  if (rename(partial_.c_str(), path_.c_str()) != 0) refuse(errno);
  partial_.clear();
}

void OutputFile::refuse(int error) const {
  fail("cannot write ", path_.string(), ": ", std::generic_category().message(error),
       "; the files that are finished are kept, so run this again to resume");
}

}  // namespace noria
