#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>

// Everything that differs between operating systems. The rest of the code uses POSIX alone.
// A `root` parameter says where /proc and /sys are found.
namespace noria::os {

// Opens a file for reads that bypass the page cache. Returns -1 where the file system has none.
int open_direct(const std::filesystem::path& path);

// Hints for a file read through the page cache.
void disable_read_ahead(int descriptor);
void start_reading(int descriptor, size_t offset, size_t bytes);
void drop_cached(int descriptor, size_t offset, size_t bytes);

int64_t modified_nanoseconds(const struct stat& status);

void prefer_huge_pages(void* address, size_t bytes);

// Returns the memory that malloc keeps for later to the system.
void trim_heap();

// The most that a GPU driver can safely be asked to pin.
size_t pinnable_bytes();

// What this process could take without swapping or passing its container's limit. Reclaimable cache is free.
size_t available_memory(const std::filesystem::path& root = "/");

size_t resident_memory();
size_t peak_resident_memory();

// Physical cores that this process may use, within its container's quota.
unsigned usable_cores(const std::filesystem::path& root = "/");

bool has_arm_dot_product();

// Whether the files in a folder are kept in RAM.
bool is_in_memory(const std::filesystem::path& folder);

// Whether `path` lies on a Windows drive as seen from WSL, where reads are many times slower.
bool on_windows_mount(const std::filesystem::path& path, const std::filesystem::path& root = "/");

}  // namespace noria::os
