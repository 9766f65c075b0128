# The conformance suite, for the tests, the simulator and `tilemul verify`.
set(cases
  cases/barriers.cpp cases/designs.cpp
  cases/epilogues.cpp cases/extremes.cpp cases/formats.cpp cases/grouped.cpp cases/kernels.cpp cases/lists.cpp
  cases/packed.cpp cases/random.cpp cases/reproducibility.cpp cases/scaled.cpp cases/shapes.cpp cases/small.cpp
  cases/small_formats.cpp cases/small_portable.cpp cases/sparse.cpp cases/vendor.cpp cases/xe.cpp)
add_library(tilemul_conformance_cases STATIC
  ${cases}
  harness/baseline.cpp
  harness/device_array.cpp
  harness/dice.cpp
  harness/exam.cpp
  harness/list_trial.cpp
  harness/planning.cpp
  harness/trial.cpp
  runner.cpp)
target_link_libraries(tilemul_conformance_cases PUBLIC tilemul_reference Threads::Threads)
precompile_headers(tilemul_conformance_cases)
# They are tables of data, which take far longer to optimise than to run.
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -Og)
