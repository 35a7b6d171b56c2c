#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

// These mark a function that device code may call too, and one that nvcc compiles only for the device.
#if defined(__CUDACC__)
#define NORIA_SHARED __host__ __device__
#define NORIA_DEVICE __device__
#else
#define NORIA_SHARED
#define NORIA_DEVICE
#endif

// Arrays stay in registers only if the loops over them are unrolled.
#if defined(__CUDA_ARCH__)
#define NORIA_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define NORIA_UNROLL
#else
#define NORIA_UNROLL _Pragma("GCC unroll 32")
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

// Lets the compiler use wider loads.
template <size_t Alignment>
NORIA_SHARED inline const std::byte* aligned_to(const std::byte* address) {
  return static_cast<const std::byte*>(__builtin_assume_aligned(address, Alignment));
}

template <class To, class From>
NORIA_SHARED inline To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load_unaligned<To>(&value);
}

}  // namespace noria
