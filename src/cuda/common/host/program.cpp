// The source generator.
#include "cuda/common/host/program.hpp"

#include "core/text.hpp"
#include "cuda/common/host/printing.hpp"

namespace tilemul::cuda {

std::string_view ptx_name(DType element) {
  constexpr std::array<std::pair<DType, std::string_view>, 7> names{{{DType::float32, "tf32"},
                                                                     {DType::float16, "f16"},
                                                                     {DType::bfloat16, "bf16"},
                                                                     {DType::int8, "s8"},
                                                                     {DType::float8_e4m3fn, "e4m3"},
                                                                     {DType::float8_e5m2, "e5m2"},
                                                                     {DType::float4_e2m1fn, "e2m1"}}};
  for (const auto& [dtype, text] : names) {
    if (dtype == element) return text;
  }
  fail(ErrorCode::unsupported, "the tensor cores take no ", name(element));
}

Program program_of(const EntryPoint& entry) {
  return {.entry = entry.name,
          .source =
              concat("#include \"cuda/", entry.header, "\"\n",
                     "using namespace tilemul;\nusing namespace tilemul::device;\n", entry.epilogue,
                     "constexpr ", entry.constants, ";\n", "extern \"C\" __global__ void __launch_bounds__(",
                     entry.threads, ", ", entry.blocks_per_sm, ") ", entry.name, "(const __grid_constant__ ",
                     entry.params, " params) {\n  ", entry.function, "<constants>(params);\n}\n"),
          .assembly = entry.assembly,
          .target = {}};
}

std::string entry_name(KernelConfig config) {
  const bool splits_k = config.splits_k();
  config.raster_group = 0;
  config.splits = 1;
  config.stream_k = false;
  return concat("tilemul_", name(config), splits_k ? "_split" : "");
}

Program finish_program(const Task& task) {
  return program_of({.name = "tilemul_finish",
                     .header = "common/device/finish.cuh",
                     .constants = concat("EpilogueConfig constants", print(task.epilogue)),
                     .function = "finish",
                     .params = "WithArrays<FinishParams, EpilogueArray, constants.array_count>",
                     .threads = device::max_block_threads,
                     .epilogue = task.code.source});
}

Program fold_program(const device::Folding& folding) {
  return program_of({.name = "tilemul_fold",
                     .header = "common/device/fold.cuh",
                     .constants = concat("Folding constants", print(folding)),
                     .function = "fold",
                     .params = "FoldParams",
                     .threads = device::max_block_threads});
}

Program repack_program(const device::Repacking& repacking) {
  return program_of({.name = "tilemul_repack",
                     .header = "common/device/repack.cuh",
                     .constants = concat("Repacking constants", print(repacking)),
                     .function = "repack",
                     .params = "RepackParams",
                     .threads = device::max_block_threads});
}

Program index_groups_program(const device::Clearing& clearing) {
  return program_of({.name = "tilemul_index_groups",
                     .header = "common/device/index_groups.cuh",
                     .constants = concat("Clearing constants", print(clearing)),
                     .function = "index_groups",
                     .params = "WithArrays<IndexGroupsParams, ClearedArray, greatest(constants.count, 1)>",
                     .threads = device::max_block_threads});
}

}  // namespace tilemul::cuda
