# The suite is a library, so that the simulator's executable runs the same cases on its own target.
add_library(tilemul_conformance_suite OBJECT
  harness/baseline.cpp harness/device_array.cpp harness/exam.cpp harness/list_trial.cpp harness/planning.cpp
  harness/suite.cpp harness/trial.cpp
  cases/epilogues.cpp cases/extremes.cpp cases/formats.cpp cases/grouped.cpp cases/kernels.cpp cases/lists.cpp
  cases/packed.cpp cases/reproducibility.cpp cases/scaled.cpp cases/shapes.cpp cases/small.cpp
  cases/small_formats.cpp cases/sparse.cpp)
target_include_directories(tilemul_conformance_suite PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tilemul_conformance_suite PUBLIC tilemul_reference GTest::gtest Threads::Threads)

add_executable(tilemul_conformance main.cpp harness_test.cpp oracle_test.cpp)
target_link_libraries(tilemul_conformance PRIVATE tilemul_conformance_suite)
add_test(NAME conformance COMMAND tilemul_conformance)
