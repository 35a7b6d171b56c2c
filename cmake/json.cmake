# Sets NORIA_JSON_INCLUDE. pip's build brings nlohmann/json as a wheel; otherwise it is a system package.
if(Python_EXECUTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
    OUTPUT_VARIABLE json_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(NORIA_JSON_INCLUDE nlohmann/json.hpp HINTS ${json_wheel}/include NO_CACHE)
if(NOT NORIA_JSON_INCLUDE)
  message(FATAL_ERROR "nlohmann/json was not found. Install it, for example as nlohmann-json3-dev.")
endif()
