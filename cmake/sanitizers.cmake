# With NORIA_SANITIZE, every finding ends the program, and the flags favour a quick build.
if(NORIA_SANITIZE)
  add_compile_options(-fsanitize=${NORIA_SANITIZE} -fno-sanitize-recover=all -O0 -g1)
  add_link_options(-fsanitize=${NORIA_SANITIZE})
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_link_options(-no-pie)  # At a random address, the program may lie where a sanitizer keeps its own memory.
  endif()
  if(NORIA_SANITIZE MATCHES undefined)
    add_compile_options(-fsanitize=float-cast-overflow)
    add_compile_definitions(_GLIBCXX_ASSERTIONS)
  endif()
endif()

# Without optimisation, most of the time goes on reading these headers.
function(noria_precompile target)
  if(NORIA_SANITIZE)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <cmath> <deque> <filesystem> <functional> <future> <map> <set> <span> <sstream> <variant>
      <nlohmann/json.hpp> ${ARGN})
  endif()
endfunction()
