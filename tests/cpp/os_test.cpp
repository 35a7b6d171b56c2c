#include "base/os.h"

#include <sys/mman.h>

#include "base/fail.h"
#include "base/mapping.h"
#include "engine/pressure.h"
#include "support.h"

namespace noria::testing {
namespace {

TEST(Mapping, GivesMemoryBackAndKeepsTheRest) {
  Mapping mapping(64 * MiB);
  memset(mapping.data(), 1, mapping.size());
  const size_t before = os::resident_memory();
  mapping.resize(3 * MiB);
  EXPECT_LT(os::resident_memory(), before - 55 * MiB);
  mapping.resize(8 * MiB);
  EXPECT_EQ(mapping.data()[3 * MiB - 1], std::byte{1});
  EXPECT_EQ(mapping.data()[3 * MiB], std::byte{0});
}

#if defined(__linux__)
TEST(Mapping, TakesItsHugePagesBeforeTheyAreUsed) {
  Mapping mapping(4 * Mapping::huge_page);
  const auto is_resident = [&](size_t page) {
    unsigned char state = 0;
    return mincore(mapping.data() + page * Mapping::huge_page, 1, &state) == 0 && (state & 1) != 0;
  };
  EXPECT_FALSE(is_resident(3));
  mapping.take_huge_pages();
  for (size_t page = 0; page < 4; ++page) EXPECT_TRUE(is_resident(page));
}
#endif

TEST(PressureValve, ShrinksWhenShortAndGrowsBackLater) {
  PressureValve valve;
  valve.update(10 * GiB, 0, 4 * GiB);
  EXPECT_GE(valve.cap(), 4 * GiB);
  valve.update(10 * MiB, 4 * GiB, 4 * GiB);
  const size_t cap = valve.cap();
  EXPECT_EQ(cap, 4 * GiB - 118 * MiB);
  valve.update(150 * MiB, cap, 4 * GiB);
  EXPECT_EQ(valve.cap(), cap);
  valve.update(2 * GiB, cap, 4 * GiB);
  EXPECT_GE(valve.cap(), 4 * GiB);
}

TEST(PressureValve, CapsABudgetThatTheMachineCannotGive) {
  PressureValve valve;
  valve.update(1 * GiB, 0, 8 * GiB);
  EXPECT_LT(valve.cap(), 1 * GiB);
}

#if defined(__linux__)

class FakeLinux : public ::testing::Test {
 protected:
  FakeLinux() { root.write("proc/meminfo", "MemFree: 1024 kB\nMemAvailable: 16777216 kB\n"); }

  TemporaryFolder root;
};

TEST_F(FakeLinux, ReclaimableCacheCountsAsFree) { EXPECT_EQ(os::available_memory(root.path()), 16 * GiB); }

TEST_F(FakeLinux, AnAncestorsLimitHoldsUnderCgroup2) {
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  root.write("sys/fs/cgroup/pod/memory.max", concat(4 * GiB));
  root.write("sys/fs/cgroup/pod/memory.current", concat(4 * GiB));
  root.write("sys/fs/cgroup/pod/memory.stat",
             concat("anon 5\ninactive_file ", GiB, "\nactive_file ", 2 * GiB));
  EXPECT_EQ(os::available_memory(root.path()), 3 * GiB);
}

TEST_F(FakeLinux, AContainerSeesItsOwnGroupAtTheRootUnderCgroup1) {
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", concat(2 * GiB));
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", concat(GiB));
  root.write("sys/fs/cgroup/memory/memory.stat", concat("inactive_file 1\ntotal_inactive_file ", 512 * MiB));
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(os::available_memory(root.path()), 1536 * MiB);
  EXPECT_EQ(os::usable_cores(root.path()), 1);
}

TEST_F(FakeLinux, WindowsDrivesAreToldFromLinuxOnes) {
  root.write("proc/self/mounts",
             "/dev/sdc / ext4 rw 0 0\n"
             "C:\\134 /mnt/c 9p rw,noatime,aname=drvfs;path=C:\\;uid=1000 0 0\n"
             "D: /mnt/my\\040drive drvfs rw 0 0\n"
             "/dev/sdd /mnt/c/linux ext4 rw 0 0\n");
  EXPECT_TRUE(os::on_windows_mount("/mnt/c/Users/model", root.path()));
  EXPECT_TRUE(os::on_windows_mount("/mnt/my drive", root.path()));
  EXPECT_FALSE(os::on_windows_mount("/mnt/cache/model", root.path()));
  EXPECT_FALSE(os::on_windows_mount("/mnt/c/linux/model", root.path()));
}

#endif

}  // namespace
}  // namespace noria::testing
