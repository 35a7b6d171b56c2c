cmake_minimum_required(VERSION 3.22)
project(noria_example LANGUAGES CXX)

find_package(noria 0.1 REQUIRED)
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE noria::noria)
