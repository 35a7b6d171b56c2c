#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

// Marks a function that device code may call too.
#if defined(__CUDACC__)
#define NORIA_SHARED __host__ __device__
#else
#define NORIA_SHARED
#endif

namespace noria {

static_assert(std::endian::native == std::endian::little, "checkpoints are read in place");

// Checkpoints promise no alignment.
template <class T>
NORIA_SHARED inline T load_unaligned(const void* address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

template <class To, class From>
NORIA_SHARED inline To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load_unaligned<To>(&value);
}

}  // namespace noria
