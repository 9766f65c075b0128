# The oracle and the descriptions of cases. Only tests link it.
add_library(tilemul_reference STATIC case.cpp encoding.cpp epilogue.cpp host_array.cpp operands.cpp oracle.cpp)
target_include_directories(tilemul_reference PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilemul_reference PUBLIC tilemul)
# Unoptimised, the oracle would make a debug build's tests too slow to run.
target_compile_options(tilemul_reference PRIVATE -O3)
