add_executable(tilemul_blas_tests gemm_test.cpp)
target_compile_features(tilemul_blas_tests PRIVATE cxx_std_20)
target_link_libraries(tilemul_blas_tests PRIVATE tilemul_blas GTest::gtest_main)
add_test(NAME blas COMMAND tilemul_blas_tests --gtest_brief=1)

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME blas_netlib COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/netlib.sh $<TARGET_FILE:tilemul_blas>
                                    /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/blas)
  set_tests_properties(blas_netlib PROPERTIES SKIP_RETURN_CODE 77)
endif()
