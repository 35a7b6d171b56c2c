# An object of its own, since the tests link it with other forms of the library.
add_library(bindings OBJECT module.cpp compress.cpp gguf.cpp train.cpp)
noria_configure(bindings)
set_target_properties(bindings PROPERTIES CXX_VISIBILITY_PRESET hidden)

nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS $<TARGET_OBJECTS:bindings>)
target_link_libraries(bindings PRIVATE nanobind-static)
target_link_libraries(_core PRIVATE noria)
nanobind_add_stub(core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION noria COMPONENT python)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION noria COMPONENT python)
