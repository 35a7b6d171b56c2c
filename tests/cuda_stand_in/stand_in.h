#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>

#include "cuda_runtime.h"

namespace stand_in {

// The card that it plays. Tests may change this while nothing is allocated.
struct Settings {
  int capability = 86;  // Or that in the environment variable NORIA_STAND_IN_CAPABILITY.
  size_t memory_bytes = size_t{4} << 30;
  size_t pinnable_bytes = SIZE_MAX;

  // This many more calls succeed, of those that queue work or allocate. After that the card is broken.
  size_t working_calls = SIZE_MAX;
};

struct Counters {
  size_t allocated_bytes = 0;
  size_t peak_allocated_bytes = 0;
  size_t pinned_bytes = 0;
  size_t device_wide_waits = 0;
  size_t unpinned_upload_bytes = 0;

  // Kernels that ran while a copy on another stream was queued, which a real card would overlap.
  size_t overlapping_kernels = 0;
};

Settings& settings();
Counters& counters();

// Between its own files.
std::mt19937& random();
bool call_works();
cudaError_t enqueue(cudaStream_t stream, bool is_copy, std::function<void()> work);
void wait_for_device();
bool is_on_device(const void* address, size_t bytes);
void open_device_memory(bool accessible);

}  // namespace stand_in
