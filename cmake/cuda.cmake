# Makes the library `noria`, with the CUDA back end or with the file that says it is absent.
file(GLOB cuda_kernels CONFIGURE_DEPENDS src/backend/cuda/*.cu)
file(GLOB cuda_sources CONFIGURE_DEPENDS src/backend/cuda/*.cpp)
list(FILTER cuda_sources EXCLUDE REGEX "/(absent|driver).cpp$")

set(with_cuda ${NORIA_CUDA})
if(NORIA_CUDA STREQUAL "AUTO")
  set(with_cuda OFF)
  if(NOT CMAKE_CROSSCOMPILING)
    include(CheckLanguage)
    check_language(CUDA)
    find_package(CUDAToolkit 12 QUIET)
    if(CMAKE_CUDA_COMPILER AND TARGET CUDA::cublas)
      set(with_cuda ON)
    endif()
  endif()
endif()
message(STATUS "Noria's CUDA back end: ${with_cuda}")
if(NOT with_cuda)
  noria_library(noria src/backend/cuda/absent.cpp)
  return()
endif()

# Machine code for Turing to Hopper, and PTX that the driver compiles for newer cards.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

# The CMake of Debian 12 cannot ask nvcc for C++20, so it is given the flag as if for C++17.
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA17_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA17_EXTENSION_COMPILE_OPTION -std=c++20)
add_library(kernels_cuda OBJECT ${cuda_kernels})
noria_configure(kernels_cuda)
target_compile_options(kernels_cuda PRIVATE --expt-relaxed-constexpr)

# The static runtime loads the driver only when called, and cuBLAS is loaded by hand, so that the same
# build runs on a machine with neither.
noria_library(noria ${cuda_sources} $<TARGET_OBJECTS:kernels_cuda>)
target_link_libraries(noria PRIVATE CUDA::cudart_static)
target_compile_definitions(noria PRIVATE NORIA_CUBLAS_NAME="libcublas.so.${CUDAToolkit_VERSION_MAJOR}"
                                         NORIA_CUBLAS_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
