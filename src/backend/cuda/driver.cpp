#include <dlfcn.h>

#include <array>

#include "backend/cuda/cuda.h"

namespace noria::cuda {

std::optional<std::string> name_from_driver(int index) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return std::nullopt;
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get = reinterpret_cast<int (*)(int*, int)>(dlsym(driver, "cuDeviceGet"));
  const auto get_name = reinterpret_cast<int (*)(char*, int, int)>(dlsym(driver, "cuDeviceGetName"));
  int device = 0;
  std::array<char, 256> name{};
  const bool found = init != nullptr && get != nullptr && get_name != nullptr && init(0) == 0 &&
                     get(&device, index) == 0 && get_name(name.data(), name.size() - 1, device) == 0;
  return found ? std::optional<std::string>(name.data()) : std::nullopt;
}

}  // namespace noria::cuda
