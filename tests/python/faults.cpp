// Preloaded by tests, on Linux. `arm_fault` counts a process's calls and makes one of them go wrong.
//
// Apart from that, NORIA_TEST_FAULT changes all reads of more than 64 KiB: "error" fails each one after the
// 100th, "slow" and "crawl" delay them, and "no-direct" refuses direct ones. "no-direct-open" refuses to open
// a file for them.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>
#include <string_view>

// Calls the function that one of these stands in for.
#define REAL(name)                                                                         \
  ([] {                                                                                    \
    static const auto real = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return real;                                                                           \
  }())

namespace {

// trials.py has these three in the same order.
enum Call : uint8_t { opens, reads, writes, syncs, renames, removes, maps, allocations, threads, kinds };
enum Action : uint8_t { fails_once, keeps_failing, kills, takes_memory };
struct Report {
  std::array<std::atomic<int64_t>, kinds> counts;
  int64_t resident_before;  // When the memory was taken.
  int64_t resident_after;   // At the next write.
};

constexpr std::array<int, kinds> errors{EMFILE, EIO, ENOSPC, EIO, EIO, EIO, ENOMEM, ENOMEM, EAGAIN};

struct {
  std::atomic<Report*> report = nullptr;
  const char* root = nullptr;
  int call = kinds;
  int64_t nth = 0;
  int action = fails_once;
  uintptr_t code_start = 0;
  uintptr_t code_end = 0;
} armed;

std::string_view standing_fault() {
  static const char* const chosen = std::getenv("NORIA_TEST_FAULT");
  return chosen != nullptr ? chosen : "";
}

int64_t resident_bytes() {
  std::array<char, 128> text{};
  const int file = REAL(open)("/proc/self/statm", O_RDONLY);
  REAL(read)(file, text.data(), text.size() - 1);
  close(file);
  char* second = nullptr;
  std::strtoll(text.data(), &second, 10);
  return std::strtoll(second, nullptr, 10) * sysconf(_SC_PAGESIZE);
}

// Counts the call. If it returns true, errno is set. `last_act` comes just before a kill.
template <class Act = void (*)()>
bool strikes(
    Call call, Act last_act = [] {}) {
  Report* report = armed.report;
  if (report == nullptr) return false;
  const int64_t number = ++report->counts.at(call);
  if (call != armed.call || number < armed.nth) return false;
  if (armed.action == takes_memory) {
    if (number > armed.nth) return false;
    report->resident_before = resident_bytes();
    usleep(300'000);  // Until the engine's next look is due.
    return false;
  }
  if (armed.action == kills) {
    last_act();
    kill(getpid(), SIGKILL);
  }
  if (number > armed.nth && armed.action == fails_once) return false;
  errno = errors.at(call);
  return true;
}

bool is_own(const char* path) {
  return armed.report != nullptr && std::string_view(path).starts_with(armed.root);
}

bool is_own(int descriptor) {
  if (armed.report == nullptr) return false;
  std::array<char, 32> link{};
  std::array<char, 4096> path{};
  snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  return readlink(link.data(), path.data(), path.size() - 1) > 0 && is_own(path.data());
}

bool is_norias(const void* caller) {
  const auto address = reinterpret_cast<uintptr_t>(caller);
  return armed.report != nullptr && address >= armed.code_start && address < armed.code_end;
}

// Allocations are far too many to fail one by one, so only the first from each place counts. The depth of the
// stack tells a function's callers apart.
bool is_new_place(const void* caller, const void* frame) {
  static std::array<std::atomic<bool>, 1 << 20> seen;
  const uint64_t depth = pthread_self() - reinterpret_cast<uintptr_t>(frame);
  const uint64_t place = (reinterpret_cast<uintptr_t>(caller) - armed.code_start) ^ (depth << 28);
  return !seen.at(place * 0x9e3779b97f4a7c15 >> 44).exchange(true);
}

bool refuses_open(const char* path, int flags) {
  if ((flags & O_DIRECT) == 0 || standing_fault() != "no-direct-open") return is_own(path) && strikes(opens);
  errno = EINVAL;
  return true;
}

bool refuses_read(int descriptor, size_t bytes) {
  static std::atomic<int> large_reads = 0;
  const std::string_view fault = bytes > 65536 ? standing_fault() : "";
  if (fault == "slow") usleep(300'000);
  if (fault == "crawl") sleep(3);
  if (fault == "error" && ++large_reads > 100) {
    errno = EIO;
    return true;
  }
  if (fault == "no-direct" && (fcntl(descriptor, F_GETFL) & O_DIRECT) != 0) {
    errno = EINVAL;
    return true;
  }
  return is_own(descriptor) && strikes(reads);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// Only calls on paths that start with `root` count, and requests for memory from the given code. A null
// report ends the counting.
void arm_fault(void* report, const char* root, int call, int64_t nth, int action, uintptr_t code_start,
               uintptr_t code_end) {
  armed.root = root;
  armed.call = call;
  armed.nth = nth;
  armed.action = action;
  armed.code_start = code_start;
  armed.code_end = code_end;
  armed.report = static_cast<Report*>(report);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return refuses_open(path, flags) ? -1 : REAL(open)(path, flags, mode);
}

ssize_t read(int file, void* data, size_t bytes) {
  return is_own(file) && strikes(reads) ? -1 : REAL(read)(file, data, bytes);
}

ssize_t pread(int file, void* data, size_t bytes, off_t offset) {
  return refuses_read(file, bytes) ? -1 : REAL(pread)(file, data, bytes, offset);
}

// A kill tears the write in half.
ssize_t write(int file, const void* data, size_t bytes) {
  Report* report = armed.report;
  if (report != nullptr && report->resident_before != 0 && report->resident_after == 0)
    report->resident_after = resident_bytes();
  const auto put = [&](size_t count) { return REAL(write)(file, data, count); };
  return is_own(file) && strikes(writes, [&] { put(bytes / 2); }) ? -1 : put(bytes);
}

ssize_t pwrite(int file, const void* data, size_t bytes, off_t offset) {
  const auto put = [&](size_t count) { return REAL(pwrite)(file, data, count, offset); };
  return is_own(file) && strikes(writes, [&] { put(bytes / 2); }) ? -1 : put(bytes);
}

int ftruncate(int file, off_t size) noexcept {
  return is_own(file) && strikes(writes) ? -1 : REAL(ftruncate)(file, size);
}

int mkdir(const char* path, mode_t mode) noexcept {
  return is_own(path) && access(path, F_OK) != 0 && strikes(writes) ? -1 : REAL(mkdir)(path, mode);
}

// A trial's files need not outlive the machine, so it does not wait for the disk.
int fsync(int file) { return !is_own(file) ? REAL(fsync)(file) : strikes(syncs) ? -1 : 0; }
int fdatasync(int file) { return fsync(file); }

int rename(const char* from, const char* to) noexcept {
  return is_own(to) && strikes(renames) ? -1 : REAL(rename)(from, to);
}

int symlink(const char* target, const char* path) noexcept {
  return is_own(path) && strikes(renames) ? -1 : REAL(symlink)(target, path);
}

int unlink(const char* path) noexcept { return is_own(path) && strikes(removes) ? -1 : REAL(unlink)(path); }
int rmdir(const char* path) noexcept { return is_own(path) && strikes(removes) ? -1 : REAL(rmdir)(path); }

int unlinkat(int folder, const char* name, int flags) noexcept {
  return is_own(folder) && strikes(removes) ? -1 : REAL(unlinkat)(folder, name, flags);
}

void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  if (is_norias(__builtin_return_address(0)) && strikes(maps)) return MAP_FAILED;
  return REAL(mmap)(address, bytes, protection, flags, file, offset);
}

// Of a command's threads, only Noria's own start in the C++ library.
int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*),
                   void* argument) noexcept {
  Dl_info caller{};
  const bool is_cpp = armed.report != nullptr && dladdr(__builtin_return_address(0), &caller) != 0 &&
                      std::string_view(caller.dli_fname).find("libstdc++") != std::string_view::npos;
  return is_cpp && strikes(threads) ? EAGAIN : REAL(pthread_create)(thread, attributes, start, argument);
}

// Once the memory is taken, all that is free is what this process has given back since.
FILE* fopen64(const char* path, const char* mode) {
  const Report* report = armed.report;
  if (report == nullptr || report->resident_before == 0 || std::string_view(path) != "/proc/meminfo")
    return REAL(fopen64)(path, mode);
  const int file = memfd_create("meminfo", 0);
  dprintf(file, "MemAvailable: %ld kB\n", std::max(report->resident_before - resident_bytes(), 0L) / 1024);
  lseek(file, 0, SEEK_SET);
  return fdopen(file, mode);
}

[[gnu::alias("open")]] int open64(const char*, int, ...);
[[gnu::alias("pread")]] ssize_t pread64(int, void*, size_t, off_t);
[[gnu::alias("pwrite")]] ssize_t pwrite64(int, const void*, size_t, off_t);
[[gnu::alias("ftruncate")]] int ftruncate64(int, off_t) noexcept;
}

// The C++ library's own `delete` calls free.
// NOLINTNEXTLINE(misc-new-delete-overloads)
void* operator new(size_t bytes) {
  const void* caller = __builtin_return_address(0);
  const bool fails =
      is_norias(caller) && is_new_place(caller, __builtin_frame_address(0)) && strikes(allocations);
  void* memory = fails ? nullptr : std::malloc(std::max<size_t>(bytes, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
