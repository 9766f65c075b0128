add_executable(tilemul_stress_tests designs_test.cpp exhaustion_test.cpp graph_test.cpp heap.cpp layers.cpp mutator.cpp
  parser_test.cpp rig.cpp sizes_test.cpp soak_test.cpp ../unit/support.cpp)
target_include_directories(tilemul_stress_tests PRIVATE ..)
target_link_libraries(tilemul_stress_tests PRIVATE tilemul_conformance_cases GTest::gtest_main ${CMAKE_DL_LIBS})
# The tests take far longer to optimise than to run.
target_compile_options(tilemul_stress_tests PRIVATE -O0)
precompile_headers(tilemul_stress_tests <gtest/gtest.h>)
add_test(NAME stress COMMAND tilemul_stress_tests)
