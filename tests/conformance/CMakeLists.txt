# A library, so that the simulator's executable runs the same cases on its own target.
add_library(tilemul_conformance_suite OBJECT suite.cpp)
target_include_directories(tilemul_conformance_suite PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tilemul_conformance_suite PUBLIC tilemul_conformance_cases GTest::gtest)

add_executable(tilemul_conformance main.cpp harness_test.cpp oracle_test.cpp)
target_link_libraries(tilemul_conformance PRIVATE tilemul_conformance_suite)
add_test(NAME conformance COMMAND tilemul_conformance)
