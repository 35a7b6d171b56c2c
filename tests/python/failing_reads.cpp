// Preloaded by tests. NORIA_TEST_FAULT picks what happens to reads of more than 64 KiB:
// "error" fails each one after the 100th, "slow" and "crawl" delay them, and "no-direct" refuses direct ones.

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pread(int descriptor, void* buffer, size_t bytes, off_t offset) {
  static const auto real = reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"));
  static const char* const chosen = std::getenv("NORIA_TEST_FAULT");
  static std::atomic<int> reads = 0;
  const std::string_view fault = chosen != nullptr && bytes > 65536 ? chosen : "";
  if (fault == "slow") usleep(300'000);
  if (fault == "crawl") sleep(3);
  if (fault == "error" && ++reads > 100) {
    errno = EIO;
    return -1;
  }
  if (fault == "no-direct" && (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0) {
    errno = EINVAL;
    return -1;
  }
  return real(descriptor, buffer, bytes, offset);
}
