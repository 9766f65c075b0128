// The source generator.
#include "cuda/plan/program.hpp"

#include "core/text.hpp"
#include "cuda/plan/printing.hpp"

namespace tilemul::cuda {
namespace {

using device::Element;

constexpr std::string_view target = "sm_90a";

std::string_view ptx_name(Element element) {
  constexpr std::array<std::string_view, 7> names{"tf32", "f16", "bf16", "s8", "s32", "e4m3", "e5m2"};
  return names.at(static_cast<std::size_t>(element));
}

// The definition of the kernel's one wgmma, of those that ptx/wgmma.cuh declares.
std::string wgmma_wrapper(const device::sm90::Constants& kernel) {
  const bool integer = device::is_integer(kernel.right_input);
  const bool sparse = kernel.feed == device::sm90::Feed::sparse;
  const bool decoded = kernel.feed == device::sm90::Feed::decoded;
  int count = 0;
  const auto operands = [&count](int how_many) {
    std::string text;
    for (int i = 0; i < how_many; ++i) text += concat(i == 0 ? "%" : ", %", count++);
    return text;
  };
  std::string outputs;
  for (int i = 0; i < kernel.mma_columns / 2; ++i)
    outputs += concat(i == 0 ? "" : ", ", integer ? "\"+r\"" : "\"+f\"", "(sums[", i, "])");

  std::string text = concat(sparse ? "wgmma.mma_async.sp" : "wgmma.mma_async", ".sync.aligned.m64n",
                            kernel.mma_columns, 'k', kernel.mma_depth, integer ? ".s32." : ".f32.",
                            ptx_name(kernel.left_input), '.', ptx_name(kernel.right_input));
  text += concat(" {", operands(kernel.mma_columns / 2), "}, ");
  text += decoded ? concat('{', operands(4), '}') : operands(1);
  text += concat(", ", operands(sparse ? 3 : 1), ", p");
  // Floating-point forms take two signs, and 16-bit ones then a transpose flag for each operand in shared
  // memory.
  if (!integer) text += ", 1, 1";
  if (device::size_of(kernel.right_input) == 2) {
    text += concat(decoded                ? ""
                   : kernel.left.mn_major ? ", 1"
                                          : ", 0",
                   kernel.right.mn_major ? ", 1" : ", 0");
  }

  const std::string_view signature =
      sparse    ? "template <MmaShape shape, int selector, class Sum>\n__forceinline__ void wgmma_sparse("
      : decoded ? "template <MmaShape shape, class Sum>\n__forceinline__ void wgmma_from_registers("
                : "template <MmaShape shape, class Sum>\n__forceinline__ void wgmma(";
  return concat("namespace tilemul::device::ptx {\n", signature, "Sum (&sums)[shape.columns / 2], ",
                decoded ? "const uint32 (&left)[4]" : "uint64 left", ", uint64 right, ",
                sparse ? "uint32 positions, " : "",
                "bool accumulate) {\n  asm volatile(\"{ .reg .pred p; setp.ne.u32 p, ", operands(1), ", 0; ",
                text, "; }\"\n      : ", outputs, "\n      : ",
                decoded ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("l"(left))",
                R"(, "l"(right), )", sparse ? R"("r"(positions), "n"(selector), )" : "",
                "\"r\"(static_cast<uint32>(accumulate)));\n}\n}\n");
}

}  // namespace

Program program_of(const EntryPoint& entry) {
  return {.entry = entry.name,
          .source =
              concat("#include \"cuda/device/", entry.header, "\"\n", "using namespace tilemul::device;\n",
                     "constexpr ", entry.constants, ";\n", "extern \"C\" __global__ void __launch_bounds__(",
                     entry.threads, ", 1) ", entry.name, "(const __grid_constant__ ", entry.params,
                     " params) {\n  ", entry.function, "<constants>(params);\n}\n"),
          .assembly = {},
          .target = std::string(target)};
}

Program multiply_program(const KernelConfig& config, const Blueprint& blueprint) {
  // The tile order and the manner of splitting are parameters, so those configs share one binary.
  KernelConfig compiled = config;
  compiled.band = 0;
  compiled.splits = 1;
  compiled.stream_k = false;
  Program program = program_of({.name = concat("tilemul_", name(compiled), config.splits_k() ? "_split" : ""),
                                .header = "sm90/kernel.cuh",
                                .constants = concat("sm90::Constants constants", print(blueprint.constants)),
                                .function = "sm90::run_block",
                                .params = blueprint.constants.is_list ? "sm90::ListParams" : "sm90::Params",
                                .threads = blueprint.threads});
  program.assembly = wgmma_wrapper(blueprint.constants);
  return program;
}

Program finish_program(const device::Formula& formula) {
  return program_of({.name = "tilemul_finish",
                     .header = "common/finish.cuh",
                     .constants = concat("Formula constants", print(formula)),
                     .function = "finish",
                     .params = "FinishParams",
                     .threads = device::max_block_threads});
}

Program repack_program(const device::Repacking& repacking) {
  return program_of({.name = "tilemul_repack",
                     .header = "common/repack.cuh",
                     .constants = concat("Repacking constants", print(repacking)),
                     .function = "repack",
                     .params = "RepackParams",
                     .threads = device::max_block_threads});
}

Program index_groups_program(int cleared_bytes) {
  return program_of({.name = "tilemul_index_groups",
                     .header = "common/index_groups.cuh",
                     .constants = concat("int constants = ", cleared_bytes),
                     .function = "index_groups",
                     .params = "IndexGroupsParams",
                     .threads = device::max_block_threads});
}

}  // namespace tilemul::cuda
