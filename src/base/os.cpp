#include "base/os.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/sizes.h"

namespace fs = std::filesystem;

#if defined(__linux__)

#include <linux/magic.h>
#include <malloc.h>
#include <mntent.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/vfs.h>

#include <array>
#include <fstream>
#include <memory>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <vector>

namespace noria::os {
namespace {

// The number at `index` among a file's words. Empty for a missing file, "max" or -1, which mean no limit.
std::optional<size_t> read_number(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t value = -1;
  for (int word = 0; word <= index; ++word) file >> value;
  return file && value >= 0 ? std::optional<size_t>(value) : std::nullopt;
}

// The number that follows `key` at the start of a line.
std::optional<size_t> read_field(const fs::path& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    size_t value = 0;
    if (std::istringstream(line.substr(key.size())) >> value) return value;
  }
  return std::nullopt;
}

// The folders of this process's control group and of its ancestors, since any of them may set a limit.
// An empty `controller` selects cgroup v2.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    if (concat(",", controllers, ",").find(concat(",", controller, ",")) == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / controller);
    for (const auto& part : fs::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

struct MemoryController {
  const char* name;
  const char* limit;
  const char* usage;
  const char* statistic_prefix;
};

constexpr std::array<MemoryController, 3> memory_controllers{{
    {"", "memory.max", "memory.current", ""},
    {"", "memory.high", "memory.current", ""},
    {"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}};

size_t own_status(const std::string& key) { return read_field("/proc/self/status", key).value_or(0) * KiB; }

size_t physical_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return sysconf(_SC_NPROCESSORS_ONLN);
  std::set<size_t> first_siblings;
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto siblings = root / concat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list");
    first_siblings.insert(read_number(siblings).value_or(cpu));
  }
  return first_siblings.size();
}

void advise(int descriptor, size_t offset, size_t bytes, int advice) {
  posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), advice);
}

}  // namespace

int open_direct(const fs::path& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT); }

void disable_read_ahead(int descriptor) { advise(descriptor, 0, 0, POSIX_FADV_RANDOM); }

void start_reading(int descriptor, size_t offset, size_t bytes) {
  advise(descriptor, offset, bytes, POSIX_FADV_WILLNEED);
}

void drop_cached(int descriptor, size_t offset, size_t bytes) {
  advise(descriptor, offset, bytes, POSIX_FADV_DONTNEED);
}

int64_t modified_nanoseconds(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

void prefer_huge_pages(void* address, size_t bytes) { madvise(address, bytes, MADV_HUGEPAGE); }

void trim_heap() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

// Under WSL2, pins come from a pool of about 1 GiB that the driver's own allocations share.
size_t pinnable_bytes() { return access("/dev/dxg", F_OK) == 0 ? 640 * MiB : SIZE_MAX; }

size_t available_memory(const fs::path& root) {
  const auto reported = read_field(root / "proc/meminfo", "MemAvailable:");
  size_t available = reported ? *reported * KiB : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const auto& controller : memory_controllers) {
    for (const auto& group : control_groups(root, controller.name)) {
      const auto limit = read_number(group / controller.limit);
      if (!limit) continue;
      size_t used = read_number(group / controller.usage).value_or(0);
      if (minus_or_zero(*limit, used) >= available) continue;
      for (const char* cache : {"active_file ", "inactive_file "}) {
        const auto key = concat(controller.statistic_prefix, cache);
        used = minus_or_zero(used, read_field(group / "memory.stat", key).value_or(0));
      }
      available = std::min(available, minus_or_zero(*limit, used));
    }
  }
  return available;
}

size_t resident_memory() { return own_status("VmRSS:"); }

// Unlike getrusage, this starts afresh at exec.
size_t peak_resident_memory() { return own_status("VmHWM:"); }

unsigned usable_cores(const fs::path& root) {
  size_t cores = physical_cores(root);
  const auto apply_quota = [&](std::optional<size_t> quota, std::optional<size_t> period) {
    if (quota && period && *period > 0) cores = std::min(cores, divide_up(*quota, *period));
  };
  for (const auto& group : control_groups(root, "")) {
    apply_quota(read_number(group / "cpu.max"), read_number(group / "cpu.max", 1));
  }
  for (const auto& group : control_groups(root, "cpu")) {
    apply_quota(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
  }
  return static_cast<unsigned>(std::max<size_t>(cores, 1));
}

bool has_arm_dot_product() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool is_in_memory(const fs::path& folder) {
  struct statfs system {};
  if (statfs(folder.c_str(), &system) != 0) return false;
  const auto type = static_cast<uint32_t>(system.f_type);
  return type == TMPFS_MAGIC || type == RAMFS_MAGIC;
}

bool on_windows_mount(const fs::path& path, const fs::path& root) {
  const std::unique_ptr<FILE, int (*)(FILE*)> mounts(setmntent((root / "proc/self/mounts").c_str(), "r"),
                                                     endmntent);
  if (!mounts) return false;
  const std::string target = (fs::weakly_canonical(path) / "").string();
  size_t deepest = 0;
  bool windows = false;
  mntent mount{};
  std::array<char, 4096> line{};
  while (getmntent_r(mounts.get(), &mount, line.data(), line.size()) != nullptr) {
    const std::string folder = (fs::path(mount.mnt_dir) / "").string();
    if (!target.starts_with(folder) || folder.size() < deepest) continue;
    deepest = folder.size();
    // WSL 1 has a drvfs type, and WSL 2 serves drvfs over 9p or virtiofs.
    const auto description = concat(mount.mnt_fsname, " ", mount.mnt_type, " ", mount.mnt_opts);
    windows = description.find("drvfs") != std::string::npos;
  }
  return windows;
}

}  // namespace noria::os

#elif defined(__APPLE__)

#include <mach/mach.h>
#include <malloc/malloc.h>
#include <sys/sysctl.h>

namespace noria::os {
namespace {

mach_task_basic_info own_task() {
  mach_task_basic_info info{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return info;
}

}  // namespace

int open_direct(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fcntl(descriptor, F_NOCACHE, 1) != -1) return descriptor;
  close(descriptor);
  return -1;
}

void disable_read_ahead(int descriptor) { fcntl(descriptor, F_RDAHEAD, 0); }

void start_reading(int descriptor, size_t offset, size_t bytes) {
  radvisory range{static_cast<off_t>(offset), static_cast<int>(bytes)};
  fcntl(descriptor, F_RDADVISE, &range);
}

// macOS has no call that drops a range of a file from its cache.
void drop_cached(int /*descriptor*/, size_t /*offset*/, size_t /*bytes*/) {}

int64_t modified_nanoseconds(const struct stat& status) {
  return status.st_mtimespec.tv_sec * 1'000'000'000 + status.st_mtimespec.tv_nsec;
}

// macOS has no transparent huge pages.
void prefer_huge_pages(void* /*address*/, size_t /*bytes*/) {}

void trim_heap() { malloc_zone_pressure_relief(nullptr, 0); }

size_t pinnable_bytes() { return 0; }

size_t available_memory(const fs::path& /*root*/) {
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count);
  // Speculative pages are counted both as free and as file-backed.
  const size_t unused = minus_or_zero(pages.free_count, pages.speculative_count);
  return (unused + pages.external_page_count + pages.purgeable_count) * vm_kernel_page_size;
}

size_t resident_memory() { return own_task().resident_size; }

size_t peak_resident_memory() { return own_task().resident_size_max; }

unsigned usable_cores(const fs::path& /*root*/) {
  // Efficiency cores are left out: every operation would end by waiting for them.
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof cores;
    if (sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return static_cast<unsigned>(cores);
  }
  return 1;
}

// Every Arm processor in a Mac has it.
bool has_arm_dot_product() { return true; }

bool is_in_memory(const fs::path& /*folder*/) { return false; }

bool on_windows_mount(const fs::path& /*path*/, const fs::path& /*root*/) { return false; }

}  // namespace noria::os

#else
#error "Noria runs on Linux and macOS. On Windows, use WSL2."
#endif
