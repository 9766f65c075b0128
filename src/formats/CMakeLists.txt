target_sources(tilemul PRIVATE arrays.cpp call.cpp dense_jobs.cpp host.cpp matrix.cpp sparse_jobs.cpp)

# Fusing a multiply with an add would give other bits than a GPU does. The other two let runs become vectors.
set_source_files_properties(host.cpp TARGET_DIRECTORY tilemul
                            PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math"
                                       SKIP_PRECOMPILE_HEADERS ON)
