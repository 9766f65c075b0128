add_executable(tilemul_cuda_tests abi_test.cpp backend_test.cpp background_test.cpp compile_test.cpp cublaslt_test.cpp
  dense_layers_test.cpp epilogue_test.cpp layer_memory_test.cpp moe_test.cpp operations_test.cpp plan_test.cpp
  sm80_test.cpp sm100_test.cpp sm120_test.cpp system_test.cpp verification_test.cpp ../support.cpp)
target_include_directories(tilemul_cuda_tests PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_compile_options(tilemul_cuda_tests PRIVATE -O0)
precompile_headers(tilemul_cuda_tests <gtest/gtest.h>)
target_link_libraries(tilemul_cuda_tests PRIVATE tilemul_conformance_cases GTest::gtest_main Threads::Threads)

# Stands in for one of NVIDIA's libraries, wherever a test copies it.
add_library(tilemul_stand_in_library MODULE stand_in_library.cpp)
add_dependencies(tilemul_cuda_tests tilemul_stand_in_library)
set_source_files_properties(system_test.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS TILEMUL_STAND_IN_LIBRARY="$<TARGET_FILE:tilemul_stand_in_library>")

find_path(TILEMUL_CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(TILEMUL_CUDA_HEADERS)
  target_include_directories(tilemul_cuda_tests SYSTEM PRIVATE ${TILEMUL_CUDA_HEADERS})
endif()

add_test(NAME cuda_planner COMMAND tilemul_cuda_tests --gtest_brief=1 --gtest_filter=-*Compiles*)
add_test(NAME cuda_compile COMMAND tilemul_cuda_tests --gtest_brief=1 --gtest_filter=*Compiles*)
