# A user's project, which knows tilemul only through its install.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tilemul 0.1 REQUIRED)
add_executable(example ../../../examples/matmul.cpp)
target_link_libraries(example PRIVATE tilemul::tilemul)
