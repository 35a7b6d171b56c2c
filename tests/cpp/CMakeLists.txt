if(CMAKE_CROSSCOMPILING)
  # Debian's googletest package holds the sources.
  set(BUILD_GMOCK OFF CACHE BOOL "")
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(noria_tests ${test_sources} support.cpp)
noria_configure(noria_tests)
target_compile_options(noria_tests PRIVATE -O1)
target_link_libraries(noria_tests PRIVATE noria GTest::gtest_main)
add_test(NAME noria_tests COMMAND noria_tests --gtest_brief)
