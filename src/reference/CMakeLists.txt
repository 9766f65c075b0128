# The oracle and the descriptions of cases.
add_library(tilemul_reference STATIC
  call.cpp case.cpp encoding.cpp epilogue.cpp expand.cpp fill.cpp host_array.cpp input.cpp operands.cpp oracle.cpp
  tolerance.cpp)
target_include_directories(tilemul_reference PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilemul_reference PUBLIC tilemul)
# Unoptimised, the loops over elements would make a debug build's tests too slow to run.
set_source_files_properties(encoding.cpp epilogue.cpp expand.cpp fill.cpp host_array.cpp oracle.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
