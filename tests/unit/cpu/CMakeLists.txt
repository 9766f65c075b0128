# An executable of its own, so that it can be cross-compiled and emulated without the rest.
add_executable(tilemul_cpu_tests ../support.cpp arithmetic_test.cpp blocks_test.cpp epilogue_test.cpp
                                 formats_test.cpp threads_test.cpp trial.cpp)
target_include_directories(tilemul_cpu_tests PRIVATE ..)
target_compile_options(tilemul_cpu_tests PRIVATE -O1)
target_link_libraries(tilemul_cpu_tests PRIVATE tilemul_reference GTest::gtest_main Threads::Threads)
add_test(NAME cpu COMMAND tilemul_cpu_tests --gtest_brief=1)

add_test(NAME cpu_isolation COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolation.sh ${CMAKE_NM} $<TARGET_OBJECTS:tilemul>
         COMMAND_EXPAND_LISTS)
