add_executable(tilemul_format_tests
  compile_test.cpp pack_test.cpp quantize_test.cpp refusal_test.cpp rounding_test.cpp sparse_test.cpp workbench.cpp
  ../unit/support.cpp)
target_include_directories(tilemul_format_tests PRIVATE ..)
target_compile_definitions(tilemul_format_tests PRIVATE FORMATS_CACHE_DIR="${CMAKE_CURRENT_BINARY_DIR}/cache")
# The tests take far longer to optimise than to run.
target_compile_options(tilemul_format_tests PRIVATE -O0)
precompile_headers(tilemul_format_tests <gtest/gtest.h>)
target_link_libraries(tilemul_format_tests
  PRIVATE tilemul_conformance_cases tilemul_simulator GTest::gtest_main Threads::Threads)
set_target_properties(tilemul_format_tests PROPERTIES ENABLE_EXPORTS ON)

# Compiling kernels takes most of the time, so the tests are divided among several processes.
set(shards 8)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME formats_${shard} COMMAND tilemul_format_tests --gtest_brief=1)
  set_tests_properties(formats_${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
endforeach()
