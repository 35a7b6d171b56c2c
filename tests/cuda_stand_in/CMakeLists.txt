# The stand-in has the driver's name, so that dlopen finds it in a program that is linked with it.
file(GLOB stand_in_sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_stand_in SHARED ${stand_in_sources})
noria_configure(cuda_stand_in)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(cuda_stand_in PUBLIC .)
# The fortified longjmp refuses to change stacks.
target_compile_options(cuda_stand_in PRIVATE -U_FORTIFY_SOURCE)

function(stand_in_target target)
  target_link_libraries(${target} PUBLIC cuda_stand_in)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing)
  target_compile_definitions(${target} PRIVATE NORIA_CUBLAS_NAME="libcuda.so.1" NORIA_CUBLAS_FOLDER="")
endfunction()

# Noria with its real CUDA sources, compiled as C++. The setting holds for this folder alone.
set_source_files_properties(${cuda_kernels} PROPERTIES LANGUAGE CXX)
noria_library(noria_on_stand_in ${cuda_sources} ${cuda_kernels})
stand_in_target(noria_on_stand_in)

# A copy of one source with a fault in it. Linked first, it takes the original's place.
function(plant_fault target source right wrong)
  set(original ${PROJECT_SOURCE_DIR}/src/backend/cuda/${source})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${right}" "${wrong}" faulty "${text}")
  if(faulty STREQUAL text)
    message(FATAL_ERROR "${source} no longer has the code that ${target} changes: ${right}")
  endif()
  file(GENERATE OUTPUT ${target}.cpp CONTENT "${faulty}")
  add_library(${target} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${target}.cpp)
  noria_configure(${target})
  stand_in_target(${target})
endfunction()

plant_fault(wrong_index elementwise.cu "[half + i]" "[half + i / 2]")
plant_fault(missing_event pipeline.cpp "step.copied.hold(compute_)" "")
plant_fault(missing_barrier attention.cu "size_t page) {\n    __syncthreads()" "size_t page) {")

# Python modules for the tests of the command line: one with this card, and one built without CUDA.
function(test_module name library)
  nanobind_add_module(${name} NB_STATIC NB_SUPPRESS_WARNINGS $<TARGET_OBJECTS:bindings>)
  target_link_libraries(${name} PRIVATE ${library})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${name})
endfunction()

if(NORIA_PYTHON)
  noria_library(noria_without_cuda ${PROJECT_SOURCE_DIR}/src/backend/cuda/absent.cpp)
  test_module(on_stand_in noria_on_stand_in)
  test_module(without_cuda noria_without_cuda)
endif()
