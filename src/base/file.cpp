#include "base/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/fail.h"
#include "base/os.h"

namespace noria {

void File::allow_open(size_t files) {
  constexpr size_t for_the_rest = 256;
  const rlim_t wanted = 2 * files + for_the_rest;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

// O_NONBLOCK keeps a named pipe from hanging the open. It has no effect on a regular file.
File::File(std::filesystem::path path)
    : path_(std::move(path)), cached_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (cached_ < 0) check(errno);
  struct stat status {};
  if (fstat(cached_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(cached_);
    fail(name(), " is not a regular file");
  }
  size_ = static_cast<size_t>(status.st_size);
  modified_ = os::modified_nanoseconds(status);
  os::disable_read_ahead(cached_);

  direct_ = os::open_direct(path_);
  struct stat second {};
  direct_works_ = direct_ >= 0 && fstat(direct_, &second) == 0 && second.st_ino == status.st_ino;
}

File::~File() {
  close(cached_);
  if (direct_ >= 0) close(direct_);
}

void File::read(size_t offset, size_t bytes, void* destination) const {
  check(read_from(cached_, offset, bytes, bytes, static_cast<std::byte*>(destination)));
}

void File::expect(size_t offset, size_t bytes) const { os::start_reading(cached_, offset, bytes); }

const std::byte* File::stream(size_t offset, size_t bytes, std::byte* room) const {
  const size_t start = round_down(offset, block);
  const size_t needed = offset + bytes - start;
  const size_t wanted = round_up(needed, block);
  if (direct_works_) {
    const int error = read_from(direct_, start, needed, wanted, room);
    if (error != EINVAL) {
      check(error);
      return room + (offset - start);
    }
    direct_works_ = false;  // Some file systems accept the open and refuse the read.
  }
  check(read_from(cached_, start, needed, wanted, room));
  os::drop_cached(cached_, start, wanted);
  return room + (offset - start);
}

void File::check_unchanged() const {
  struct stat status {};
  if (fstat(cached_, &status) != 0) check(errno);
  if (static_cast<size_t>(status.st_size) != size_ || os::modified_nanoseconds(status) != modified_) {
    fail(name(), " changed while it was in use; open the model again");
  }
}

int File::read_from(int descriptor, size_t offset, size_t needed, size_t wanted,
                    std::byte* destination) const {
  for (size_t done = 0; done < needed;) {
    const ssize_t got =
        pread(descriptor, destination + done, wanted - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) return errno;
    if (got == 0) {
      check_unchanged();
      fail("cannot read ", name(), ": it ends before byte ", offset + needed);
    }
    if (got > 0) done += static_cast<size_t>(got);
  }
  return 0;
}

void File::check(int error) const {
  if (error != 0) fail("cannot read ", name(), ": ", std::generic_category().message(error));
}

}  // namespace noria
