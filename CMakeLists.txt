cmake_minimum_required(VERSION 3.25)
project(tilemul VERSION 0.1.0 DESCRIPTION "Matrix multiplies for neural networks" LANGUAGES CXX)

option(TILEMUL_BUILD_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-unknown-pragmas)

find_package(Threads REQUIRED)

add_library(tilemul STATIC)
add_library(tilemul::tilemul ALIAS tilemul)
target_compile_features(tilemul PUBLIC cxx_std_20)
target_include_directories(tilemul PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(tilemul PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
foreach(part core jit cpu cuda runtime)
  add_subdirectory(src/${part})
endforeach()

if(TILEMUL_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_subdirectory(src/reference)
  foreach(suite unit conformance simulator)
    add_subdirectory(tests/${suite})
  endforeach()
endif()
