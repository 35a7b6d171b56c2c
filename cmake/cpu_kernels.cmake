# Compiles the kernels once for each instruction set. src/backend/cpu/dispatch.cpp chooses at run time.

# Always optimised, so that no shared inline function is left out of line with these instructions in it. That
# does no harm where there is only one set. With sanitizers, forced inlining makes the build take many
# minutes, so a harmless attribute takes its place.
set(kernel_level -O3)
if(NORIA_SANITIZE AND NORIA_ONLY_ISA)
  set(kernel_level -Og -Dalways_inline=hot -Dflatten=hot -fno-sanitize-address-use-after-scope)
endif()

function(noria_cpu_kernels name primitives)
  if(NORIA_ONLY_ISA AND NOT NORIA_ONLY_ISA STREQUAL name)
    return()
  endif()
  add_library(kernels_${name} OBJECT src/backend/cpu/kernels.cpp)
  noria_configure(kernels_${name})
  target_compile_options(kernels_${name} PRIVATE ${kernel_level} -fno-math-errno ${ARGN})
  target_compile_definitions(kernels_${name} PRIVATE
    NORIA_ISA=${name} NORIA_ISA_NAME="${name}" NORIA_KERNELS=${name}_kernels
    NORIA_SIMD_HEADER="backend/cpu/simd/${primitives}.h")
  set(core_objects ${core_objects} $<TARGET_OBJECTS:kernels_${name}> PARENT_SCOPE)
endfunction()

noria_cpu_kernels(portable portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  noria_cpu_kernels(avx2 avx2 ${avx2})
  noria_cpu_kernels(avxvnni avx2 ${avx2} -mavxvnni)
  noria_cpu_kernels(avx512 avx512 ${avx512})
  noria_cpu_kernels(avx512vnni avx512 ${avx512} -mavx512vnni)
  noria_cpu_kernels(avx512bf16 avx512 ${avx512} -mavx512vnni -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  noria_cpu_kernels(neon neon)
  noria_cpu_kernels(neondot neon -march=armv8.2-a+dotprod)
endif()

if(NORIA_ONLY_ISA)
  if(NOT TARGET kernels_${NORIA_ONLY_ISA})
    message(FATAL_ERROR "NORIA_ONLY_ISA is '${NORIA_ONLY_ISA}', which ${CMAKE_SYSTEM_PROCESSOR} does not have")
  endif()
  set_source_files_properties(src/backend/cpu/dispatch.cpp PROPERTIES
                              COMPILE_DEFINITIONS NORIA_ONLY_ISA="${NORIA_ONLY_ISA}")
endif()
