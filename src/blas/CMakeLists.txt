# libtilemul_blas.so exports four routines and nothing else. It is never unloaded, since its threads live on.
add_library(tilemul_blas SHARED gemm.cpp)
target_link_libraries(tilemul_blas PRIVATE tilemul)
target_link_options(tilemul_blas PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                         LINKER:-z,nodelete)
set_target_properties(tilemul_blas PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                              LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TILEMUL_INSTALL)
  install(TARGETS tilemul_blas)
endif()
