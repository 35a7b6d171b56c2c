// The card's memory starts out as NaN, ends at a guard page, and faults when the host touches it.
// A copy from pinned memory reads it only when the copy runs.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "base/sizes.h"
#include "stand_in.h"

namespace {

using noria::round_up;
using stand_in::counters;
using stand_in::settings;

using Ranges = std::map<const std::byte*, size_t>;

constexpr size_t granule = 2 * noria::MiB;
constexpr size_t alignment = 256;

Ranges device_ranges;
Ranges pinned_ranges;

size_t page() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

// How much of a range lies in the known range that it starts in.
size_t covered(const Ranges& ranges, const void* address) {
  const auto* start = static_cast<const std::byte*>(address);
  auto next = ranges.upper_bound(start);
  if (next == ranges.begin()) return 0;
  --next;
  return noria::minus_or_zero(next->second, static_cast<size_t>(start - next->first));
}

// The pages that hold an allocation.
std::pair<std::byte*, size_t> pages_of(const Ranges::value_type& range) {
  const size_t skipped = reinterpret_cast<size_t>(range.first) % page();
  return {const_cast<std::byte*>(range.first) - skipped, round_up(skipped + range.second, page())};
}

void copy_rows(std::byte* to, size_t to_pitch, const std::byte* from, size_t from_pitch, size_t width,
               size_t height) {
  for (size_t row = 0; row < height; ++row) memcpy(to + row * to_pitch, from + row * from_pitch, width);
}

}  // namespace

bool stand_in::is_on_device(const void* address, size_t bytes) {
  return covered(device_ranges, address) >= bytes;
}

void stand_in::open_device_memory(bool accessible) {
  for (const auto& range : device_ranges) {
    const auto [start, bytes] = pages_of(range);
    mprotect(start, bytes, accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = settings().memory_bytes;
  *free = *total - counters().allocated_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (!stand_in::call_works()) return cudaErrorLaunchFailure;
  if (counters().allocated_bytes + round_up(bytes, granule) > settings().memory_bytes)
    return cudaErrorMemoryAllocation;
  stand_in::wait_for_device();
  counters().allocated_bytes += round_up(bytes, granule);
  counters().peak_allocated_bytes = std::max(counters().peak_allocated_bytes, counters().allocated_bytes);

  const size_t usable = round_up(bytes, page());
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  auto* start = static_cast<std::byte*>(mmap(nullptr, usable + 2 * page(), PROT_NONE, flags, -1, 0)) + page();
  mprotect(start, usable, PROT_READ | PROT_WRITE);
  memset(start, 0xff, usable);
  mprotect(start, usable, PROT_NONE);
  start += usable - round_up(bytes, alignment);
  device_ranges[start] = bytes;
  *address = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const auto range = device_ranges.find(static_cast<std::byte*>(address));
  if (range == device_ranges.end()) return cudaErrorInvalidValue;
  stand_in::wait_for_device();
  counters().allocated_bytes -= round_up(range->second, granule);
  const auto [start, bytes] = pages_of(*range);
  munmap(start - page(), bytes + 2 * page());
  device_ranges.erase(range);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  if (covered(pinned_ranges, address) > 0) return cudaErrorInvalidValue;
  if (counters().pinned_bytes + bytes > settings().pinnable_bytes) return cudaErrorMemoryAllocation;
  stand_in::wait_for_device();
  pinned_ranges[static_cast<std::byte*>(address)] = bytes;
  counters().pinned_bytes += bytes;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* address) {
  const auto range = pinned_ranges.find(static_cast<std::byte*>(address));
  if (range == pinned_ranges.end()) return cudaErrorInvalidValue;
  stand_in::wait_for_device();
  [[maybe_unused]] const volatile std::byte still_mapped = range->first[range->second - 1];
  counters().pinned_bytes -= range->second;
  pinned_ranges.erase(range);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  if (!stand_in::is_on_device(address, bytes)) return cudaErrorInvalidValue;
  return stand_in::enqueue(stream, false, [=] { memset(address, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(destination, bytes, source, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* destination, size_t destination_pitch, const void* source,
                              size_t source_pitch, size_t width, size_t height, cudaMemcpyKind /*kind*/,
                              cudaStream_t stream) {
  if (width > destination_pitch || width > source_pitch) return cudaErrorInvalidValue;
  auto* to = static_cast<std::byte*>(destination);
  const auto* from = static_cast<const std::byte*>(source);
  const size_t known_source = covered(device_ranges, from) + covered(pinned_ranges, from);
  const size_t known_destination = covered(device_ranges, to) + covered(pinned_ranges, to);
  if ((known_source > 0 && known_source < (height - 1) * source_pitch + width) ||
      (known_destination > 0 && known_destination < (height - 1) * destination_pitch + width)) {
    return cudaErrorInvalidValue;
  }
  if (known_source > 0) {
    return stand_in::enqueue(stream, true,
                             [=] { copy_rows(to, destination_pitch, from, source_pitch, width, height); });
  }
  // Unpinned memory is staged before the call returns.
  const auto staged = std::make_shared<std::vector<std::byte>>(width * height);
  copy_rows(staged->data(), width, from, source_pitch, width, height);
  counters().unpinned_upload_bytes += staged->size();
  return stand_in::enqueue(stream, true,
                           [=] { copy_rows(to, destination_pitch, staged->data(), width, width, height); });
}
