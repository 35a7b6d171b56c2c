#include "base/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/os.h"

namespace noria {
namespace {

std::byte* map(void* address, size_t bytes, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != nullptr ? MAP_FIXED : 0);
  void* result = mmap(address, bytes, protection, flags, -1, 0);
  if (result == MAP_FAILED) {
    const std::string reason = std::generic_category().message(errno);
    fail_for_room("cannot allocate ", format_size(bytes), ": ", reason);
  }
  return static_cast<std::byte*>(result);
}

}  // namespace

size_t Mapping::footprint(size_t bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return round_up(bytes, page);
}

Mapping::Mapping(size_t bytes) : Mapping(reserve(bytes)) { resize(bytes); }

Mapping::Mapping(Mapping&& other) noexcept { *this = std::move(other); }

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(reserved_, other.reserved_);
  return *this;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, reserved_);
}

Mapping Mapping::reserve(size_t bytes) {
  Mapping mapping;
  if (bytes == 0) return mapping;
  mapping.reserved_ = footprint(bytes);
  const size_t slack = bytes >= huge_page ? huge_page : 0;
  std::byte* start = map(nullptr, mapping.reserved_ + slack, PROT_NONE);
  const auto address = reinterpret_cast<size_t>(start);
  const size_t skipped = slack > 0 ? round_up(address, huge_page) - address : 0;
  mapping.data_ = start + skipped;
  if (skipped > 0) munmap(start, skipped);
  if (slack > skipped) munmap(mapping.data_ + mapping.reserved_, slack - skipped);
  return mapping;
}

void Mapping::resize(size_t bytes) {
  const size_t before = footprint(size_);
  const size_t after = footprint(bytes);
  if (after < before) map(data_ + after, before - after, PROT_NONE);
  if (after > before) {
    map(data_ + before, after - before, PROT_READ | PROT_WRITE);
    if (after >= huge_page) os::prefer_huge_pages(data_, after);
  }
  size_ = bytes;
}

void Mapping::take_huge_pages() {
  for (size_t offset = 0; offset + huge_page <= size_; offset += huge_page) data_[offset] = {};
}

}  // namespace noria
