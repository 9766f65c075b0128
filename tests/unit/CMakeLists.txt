# One executable, to which the folders of the back ends add their own files.
add_executable(tilemul_unit_tests
  allocator_test.cpp
  config_test.cpp
  describe_test.cpp
  epilogue_describe_test.cpp
  epilogue_plan_test.cpp
  epilogue_test.cpp
  footprint_test.cpp
  groups_test.cpp
  jit_test.cpp
  list_test.cpp
  merge_test.cpp
  moe_test.cpp
  operand_test.cpp
  precompile_test.cpp
  runtime_test.cpp
  support.cpp
  text_test.cpp
  tuner_test.cpp
  tuning_table_test.cpp)
target_include_directories(tilemul_unit_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(tilemul_unit_tests PRIVATE TILEMUL_TEST_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The tests take far longer to optimise than to run.
target_compile_options(tilemul_unit_tests PRIVATE -O0)
precompile_headers(tilemul_unit_tests <gtest/gtest.h>)
target_link_libraries(tilemul_unit_tests PRIVATE tilemul GTest::gtest_main Threads::Threads)
add_test(NAME unit COMMAND tilemul_unit_tests --gtest_brief=1)

add_subdirectory(cpu)
add_subdirectory(cuda)
