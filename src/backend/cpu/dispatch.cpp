#include <cstdlib>
#include <string>

#include "backend/cpu/kernels.h"
#include "base/fail.h"
#include "base/os.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace noria::cpu {

// CMakeLists.txt compiles kernels.cpp once for each of these that the architecture has.
extern const Kernels portable_kernels;
extern const Kernels avx2_kernels;
extern const Kernels avxvnni_kernels;
extern const Kernels avx512_kernels;
extern const Kernels avx512vnni_kernels;
extern const Kernels avx512bf16_kernels;
extern const Kernels neon_kernels;
extern const Kernels neondot_kernels;

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#if defined(__x86_64__)
  // Clang's __builtin_cpu_supports knows neither F16C nor AVX-VNNI.
  std::array<unsigned, 4> id{};
  const bool f16c = __get_cpuid(1, id.data(), &id[1], &id[2], &id[3]) != 0 && (id[2] & bit_F16C) != 0;
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (vnni && __builtin_cpu_supports("avx512bf16")) supported.push_back(&avx512bf16_kernels);
  if (vnni) supported.push_back(&avx512vnni_kernels);
  if (avx512) supported.push_back(&avx512_kernels);
  const bool avxvnni =
      __get_cpuid_count(7, 1, id.data(), &id[1], &id[2], &id[3]) != 0 && (id[0] & bit_AVXVNNI) != 0;
  if (avx2 && avxvnni) supported.push_back(&avxvnni_kernels);
  if (avx2) supported.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  if (os::has_arm_dot_product()) supported.push_back(&neondot_kernels);
  supported.push_back(&neon_kernels);
#endif
  supported.push_back(&portable_kernels);
  return supported;
}

const Kernels& choose_kernels() {
  const auto supported = supported_kernels();
  const char* forced = std::getenv("NORIA_ISA");
  if (forced == nullptr || *forced == '\0') return *supported.front();
  std::string names;
  for (const Kernels* kernels : supported) {
    if (std::string_view(forced) == kernels->name) return *kernels;
    names += concat(names.empty() ? "" : ", ", kernels->name);
  }
  fail("NORIA_ISA is '", forced, "', but this processor runs only: ", names);
}

}  // namespace noria::cpu
