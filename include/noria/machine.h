#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "noria/error.h"

// What this machine has, and the best that it can do. A `threads` of 0 means the engine's default.
namespace noria {

size_t available_memory();
size_t resident_memory();
size_t peak_resident_memory();

// The threads that the engine would use. Throws past its limit.
unsigned thread_count(unsigned threads = 0);

// The kernels in use, and all that this processor can run, fastest first.
std::string instruction_set();
std::vector<std::string> instruction_sets();

// Whether `path` lies on a Windows drive as seen from WSL, where reads are many times slower.
bool on_windows_mount(const std::filesystem::path& path);

// Bytes a second, read as the engine reads them, from places all over the files.
double measure_disk(const std::vector<std::filesystem::path>& files, double seconds);

// Bytes a second, read from a buffer of `bytes`, which should be far larger than the caches.
double measure_memory(size_t bytes, unsigned threads, double seconds);

// Operations a second, in the arithmetic that weights of this format, such as "BF16", are multiplied in.
double measure_arithmetic(const std::string& format, unsigned threads, double seconds);

struct CardLimits {
  double bus_bytes_per_s = 0;  // From pinned memory.
  double memory_bytes_per_s = 0;
  double operations_per_s = 0;  // Through cuBLAS.
};

// `device` is such as "cuda:0". For "auto", the result is empty if there is no card to use.
std::optional<CardLimits> measure_card(const std::string& device, const std::string& format, double seconds);

}  // namespace noria
