cmake_minimum_required(VERSION 3.22)
project(noria VERSION 0.1.0 LANGUAGES CXX)

option(NORIA_PYTHON "Build the Python module" OFF)
option(NORIA_TESTS "Build the C++ tests" OFF)
set(NORIA_CUDA AUTO CACHE STRING "The CUDA back end: AUTO (where nvcc is found), ON or OFF")
option(NORIA_WERROR "Treat warnings as errors" OFF)
set(NORIA_ONLY_ISA "" CACHE STRING "Build the CPU kernels for this instruction set alone, such as avx2 or neon")
set(NORIA_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
if(NORIA_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
endif()
include(cmake/json.cmake)
include(cmake/sanitizers.cmake)

# Contraction would let the compiler round differently in two copies of one formula.
function(noria_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${target} SYSTEM PRIVATE ${NORIA_JSON_INCLUDE})
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off -Wall -Wextra $<$<BOOL:${NORIA_WERROR}>:-Werror>>)
endfunction()

# All but the CUDA back end, which comes in several forms.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/backend/(cpu/kernels|cuda/[a-z_]+).cpp$")
add_library(noria_core OBJECT ${sources} src/backend/cuda/driver.cpp)
noria_configure(noria_core)
noria_precompile(noria_core)
set_source_files_properties(src/engine/saved_prefix.cpp PROPERTIES
                            COMPILE_DEFINITIONS NORIA_VERSION="${PROJECT_VERSION}")
set(core_objects $<TARGET_OBJECTS:noria_core>)
include(cmake/cpu_kernels.cmake)

function(noria_library target)
  add_library(${target} STATIC ${core_objects} ${ARGN})
  noria_configure(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
endfunction()

include(cmake/cuda.cmake)
add_library(noria::noria ALIAS noria)

if(NORIA_PYTHON)
  add_subdirectory(bindings)
endif()
if(NORIA_TESTS)
  enable_testing()
  # The stand-in for the GPU changes stacks, which the sanitizers cannot follow.
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING AND NOT NORIA_SANITIZE)
    add_subdirectory(tests/cuda_stand_in)
  endif()
  add_subdirectory(tests/cpp)
endif()

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/noria)
write_basic_package_version_file(noriaConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS noria EXPORT noriaTargets COMPONENT library)
install(DIRECTORY include/noria TYPE INCLUDE COMPONENT library)
install(EXPORT noriaTargets NAMESPACE noria:: DESTINATION ${package_folder} COMPONENT library)
configure_file(cmake/noriaConfig.cmake.in noriaConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/noriaConfig.cmake ${PROJECT_BINARY_DIR}/noriaConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT library)
