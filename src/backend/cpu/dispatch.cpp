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

namespace {

#ifdef NORIA_ONLY_ISA
constexpr std::string_view only_built = NORIA_ONLY_ISA;
#else
constexpr std::string_view only_built;
#endif

constexpr bool is_built(std::string_view name) { return only_built.empty() || name == only_built; }

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
  const auto offer = [&](const Kernels& kernels, bool runs) {
    if (runs) supported.push_back(&kernels);
  };
#if defined(__x86_64__)
  // Clang's __builtin_cpu_supports knows neither F16C nor AVX-VNNI.
  std::array<unsigned, 4> id{};
  const bool f16c = __get_cpuid(1, id.data(), &id[1], &id[2], &id[3]) != 0 && (id[2] & bit_F16C) != 0;
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if constexpr (is_built("avx512bf16"))
    offer(avx512bf16_kernels, vnni && __builtin_cpu_supports("avx512bf16"));
  if constexpr (is_built("avx512vnni")) offer(avx512vnni_kernels, vnni);
  if constexpr (is_built("avx512")) offer(avx512_kernels, avx512);
  const bool avxvnni =
      __get_cpuid_count(7, 1, id.data(), &id[1], &id[2], &id[3]) != 0 && (id[0] & bit_AVXVNNI) != 0;
  if constexpr (is_built("avxvnni")) offer(avxvnni_kernels, avx2 && avxvnni);
  if constexpr (is_built("avx2")) offer(avx2_kernels, avx2);
#elif defined(__aarch64__)
  if constexpr (is_built("neondot")) offer(neondot_kernels, os::has_arm_dot_product());
  if constexpr (is_built("neon")) offer(neon_kernels, true);
#endif
  if constexpr (is_built("portable")) offer(portable_kernels, true);
  if (supported.empty())
    fail("this build has only ", only_built, " kernels, which this processor cannot run");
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
