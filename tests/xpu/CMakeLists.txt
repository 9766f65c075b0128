add_executable(tilemul_xpu_tests abi_test.cpp backend_test.cpp built_ins_test.cpp main.cpp planner_test.cpp
  ../unit/support.cpp)
target_compile_options(tilemul_xpu_tests PRIVATE -O0)
precompile_headers(tilemul_xpu_tests <gtest/gtest.h>)
target_compile_definitions(tilemul_xpu_tests PRIVATE XPU_SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
  XPU_BUILD_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(tilemul_xpu_tests PRIVATE tilemul_conformance_suite)

# Where scripts/install.py puts PoCL.
set(pocl ${PROJECT_SOURCE_DIR}/build/opencl)
find_path(TILEMUL_OPENCL_HEADERS CL/cl.h HINTS ${pocl}/include)
if(TILEMUL_OPENCL_HEADERS)
  target_include_directories(tilemul_xpu_tests SYSTEM PRIVATE ${TILEMUL_OPENCL_HEADERS})
endif()

add_test(NAME xpu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_pocl.sh ${pocl} $<TARGET_FILE:tilemul_xpu_tests>)
# A prefetch that breaks a rule spoils no result, so only its message shows it.
set_tests_properties(xpu PROPERTIES SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "broke rule")
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # An OpenCL driver's threads and compiler are not instrumented.
  set_tests_properties(xpu PROPERTIES DISABLED ON)
endif()

# For `make check-xe`.
add_executable(tilemul_xpu_programs write_programs.cpp)
target_include_directories(tilemul_xpu_programs PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilemul_xpu_programs PRIVATE tilemul)
