# An object library, because nothing in the executable calls the instructions: the kernels that it loads do.
add_library(tilemul_simulator OBJECT
  compiler.cpp
  driver.cpp
  files.cpp
  machine/aligned_sum.cpp
  machine/cluster.cpp
  machine/fiber.cpp
  machine/global_memory.cpp
  machine/instructions.cpp
  machine/multiply.cpp
  machine/products.cpp
  machine/scaled_multiply.cpp
  machine/scheduler.cpp
  machine/shared_memory.cpp
  machine/tcgen05.cpp
  machine/tcgen05_multiply.cpp
  machine/tensor_copy.cpp
  machine/tensor_core.cpp
  machine/tensor_memory.cpp
  machine/warp_multiply.cpp)
target_include_directories(tilemul_simulator PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilemul_simulator PUBLIC tilemul ${CMAKE_DL_LIBS})
# Unoptimised, the suite would take too long in a debug build. The sanitizers cannot follow a switch of stacks.
target_compile_options(tilemul_simulator PRIVATE -O3 -ffp-contract=off -fno-strict-aliasing -fno-sanitize=all)
precompile_headers(tilemul_simulator)
set_source_files_properties(compiler.cpp files.cpp main.cpp PROPERTIES COMPILE_DEFINITIONS
  "SIMULATOR_SOURCE_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}\";\
SIMULATOR_BUILD_DIR=\"${CMAKE_CURRENT_BINARY_DIR}\";\
SIMULATOR_COMPILER=\"${CMAKE_CXX_COMPILER}\";\
SIMULATOR_COMPILER_VERSION=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_SYSTEM_PROCESSOR}\"")

add_executable(tilemul_simulator_tests fault_test.cpp instruction_test.cpp main.cpp mutation_test.cpp probe.cpp
  scaled_multiply_test.cpp nvfp4_mutation_test.cpp tcgen05_test.cpp tensor_core_test.cpp)
target_link_libraries(tilemul_simulator_tests PRIVATE tilemul_simulator tilemul_conformance_suite)
target_compile_options(tilemul_simulator_tests PRIVATE -O1)
precompile_headers(tilemul_simulator_tests <gtest/gtest.h>)
set_target_properties(tilemul_simulator_tests PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME simulator COMMAND tilemul_simulator_tests --gtest_filter=-*.small_sm120_*)
# The same cases once more, on the sm80 family. Those that name one of its kernels have run above.
add_test(NAME simulator_sm80 COMMAND tilemul_simulator_tests --gtest_filter=simulator.*-*.small_sm80_*:*.small_sm120_*)
set_tests_properties(simulator_sm80 PROPERTIES ENVIRONMENT "TILEMUL_ALLOW=sm80_*")
# Ampere has no FP8, no dependent launch, and here the least shared memory.
add_test(NAME simulator_ampere COMMAND tilemul_simulator_tests
  --gtest_filter=simulator.small_sm80_scaled:simulator.small_sparse:simulator.small_defaults)
set_tests_properties(simulator_ampere PROPERTIES ENVIRONMENT SIMULATOR_CAPABILITY=86)
add_test(NAME simulator_sm120 COMMAND tilemul_simulator_tests --gtest_filter=simulator.small_sm120_*)
set_tests_properties(simulator_sm120 PROPERTIES ENVIRONMENT SIMULATOR_CAPABILITY=120)
add_test(NAME simulator_sm100 COMMAND tilemul_simulator_tests --gtest_filter=simulator.small_sm100_*)
set_tests_properties(simulator_sm100 PROPERTIES ENVIRONMENT SIMULATOR_CAPABILITY=110)

# For `make check-sm100` and `make check-sm120`.
add_executable(tilemul_record_launches EXCLUDE_FROM_ALL record_launches.cpp)
target_link_libraries(tilemul_record_launches PRIVATE tilemul_simulator tilemul_conformance_cases)
target_compile_options(tilemul_record_launches PRIVATE -O0)
set_target_properties(tilemul_record_launches PROPERTIES ENABLE_EXPORTS ON)
