# The conformance suite, for the tests, the simulator and `tilemul verify`.
set(harness
  harness/baseline.cpp harness/device_array.cpp harness/rng.cpp harness/test_context.cpp harness/list_trial.cpp
  harness/outputs.cpp harness/planning.cpp harness/quantized.cpp harness/trial.cpp harness/moe_reference.cpp
  harness/moe_trial.cpp harness/layer_trial.cpp harness/loss_trial.cpp)
add_library(tilemul_conformance_cases STATIC
  cases/designs.cpp cases/epilogues.cpp cases/extremes.cpp cases/fallbacks.cpp cases/formats.cpp cases/grouped.cpp
  cases/kernels.cpp cases/lists.cpp cases/packed.cpp cases/random.cpp cases/reproducibility.cpp cases/scaled.cpp
  cases/shapes.cpp cases/small.cpp cases/small_formats.cpp cases/small_sm80.cpp cases/sparse.cpp cases/vendor.cpp
  cases/program_cases.cpp cases/programs.cpp cases/random_program.cpp cases/small_programs.cpp
  cases/small_program_paths.cpp cases/moe.cpp cases/route.cpp cases/loss.cpp
  cases/moe_in_fp8.cpp cases/small_ragged_k.cpp cases/eight_bit_packed.cpp cases/float4.cpp cases/small_sm120.cpp
  cases/small_sm100.cpp cases/xe.cpp ${harness} runner.cpp)
target_link_libraries(tilemul_conformance_cases PUBLIC tilemul_reference Threads::Threads)
# The cases are tables of data, which take far longer to optimise than to run. The harness visits every element.
target_compile_options(tilemul_conformance_cases PRIVATE -Og)
precompile_headers(tilemul_conformance_cases)
set_source_files_properties(${harness} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
