target_sources(tilemul PRIVATE arrays.cpp call.cpp dense_jobs.cpp host.cpp matrix.cpp sparse_jobs.cpp)

# Fusing a multiply with an add would give other bits than a GPU does. Runs are arrays until they are unrolled.
set_source_files_properties(host.cpp TARGET_DIRECTORY tilemul
                            PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=off")
