# The oracle, which the tuner uses too.
target_sources(tilemul PRIVATE arithmetic.cpp call.cpp encoding.cpp epilogue.cpp expand.cpp host_array.cpp oracle.cpp
  product.cpp sample.cpp tolerance.cpp)

# The descriptions of cases.
add_library(tilemul_reference STATIC EXCLUDE_FROM_ALL case.cpp fill.cpp input.cpp operands.cpp program.cpp)
target_include_directories(tilemul_reference PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilemul_reference PUBLIC tilemul)

# Unoptimised, the loops over elements would make a debug build's tests too slow to run.
set_source_files_properties(arithmetic.cpp encoding.cpp epilogue.cpp expand.cpp fill.cpp host_array.cpp oracle.cpp product.cpp
  TARGET_DIRECTORY tilemul tilemul_reference PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
