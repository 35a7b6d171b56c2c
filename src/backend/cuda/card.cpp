#include <cstdlib>

#include "backend/cuda/blas.h"
#include "backend/cuda/cuda.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/runtime.h"

namespace noria::cuda {
namespace {

constexpr int turing = 75;
constexpr int ampere = 80;

Card inspect(int index) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "start");
  if (index >= count) fail("there is no card number ", index, "; the numbers go from 0 to ", count - 1);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the card");
  const int capability = properties.major * 10 + properties.minor;
  if (capability < turing) {
    fail("it has compute capability ", properties.major, ".", properties.minor,
         ", and Noria needs 7.5 (Turing)");
  }
  select(index);
  check_kernels_run_here();
  Blas::load();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "report its free memory");
  const char* forced = std::getenv("NORIA_CUDA_TURING");
  return {index, properties.name, free, static_cast<size_t>(properties.multiProcessorCount),
          capability >= ampere && (forced == nullptr || *forced == '\0')};
}

}  // namespace

Search find_card(int index) {
  const auto name = name_from_driver(index);
  if (!name && !name_from_driver(0)) return {std::nullopt, "no NVIDIA driver or card was found", false};
  try {
    return {inspect(index), "", true};
  } catch (const Error& error) {
    return {std::nullopt, name ? concat(*name, " cannot be used: ", error.what()) : error.what(), true};
  }
}

}  // namespace noria::cuda
