// The source generator.
#include "cuda/plan/program.hpp"

#include "core/text.hpp"
#include "cuda/plan/printing.hpp"

namespace tilemul::cuda {
namespace {

using device::Element;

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

// The same for ptx/mma.cuh.
std::string mma_wrapper(const device::sm80::Constants& kernel) {
  using device::sm80::Method;
  if (kernel.method == Method::float32 || kernel.method == Method::float64) return {};
  const bool sparse = kernel.method == Method::sparse;
  const Element left = kernel.method == Method::widened ? Element::float16 : kernel.left_input;
  const Element right = kernel.method == Method::widened ? Element::float16 : kernel.right_input;
  const std::string_view sum = device::is_integer(right) ? "s32" : "f32";
  std::string sums;
  for (int i = 0; i < device::sm80::block_sums; ++i)
    sums += concat(i == 0 ? "" : ", ", device::is_integer(right) ? "\"+r\"" : "\"+f\"", "(sums[", i, "])");
  // From CUDA 12.5 on there is a form for positions in ascending order, and newer GPUs are slow without it.
  const std::string_view ordered =
      "\n#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205\n\"::ordered_metadata\"\n#endif\n";
  return concat(
      "namespace tilemul::device::ptx {\ntemplate <Element left_input, Element right_input, class "
      "Sum>\n__forceinline__ void ",
      sparse ? "mma_sparse" : "mma", "(Sum (&sums)[4], const uint32 (&left)[4], const uint32 (&right)",
      sparse ? "[4], uint32 positions" : "[2]", ") {\n  asm volatile(",
      sparse ? concat("\"mma.sp\"", ordered, '"') : "\"mma", ".sync.aligned.m16n8k",
      (sparse ? 64 : 32) / device::size_of(right), ".row.col.", sum, '.', ptx_name(left), '.',
      ptx_name(right), '.', sum, " {%0, %1, %2, %3}, {%4, %5, %6, %7}, ",
      sparse ? "{%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0" : "{%8, %9}, {%0, %1, %2, %3}",
      ";\"\n      : ", sums,
      "\n      : ", R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))",
      sparse ? R"(, "r"(right[2]), "r"(right[3]), "r"(positions))" : "", ");\n}\n}\n");
}

}  // namespace

Program program_of(const EntryPoint& entry) {
  return {.entry = entry.name,
          .source =
              concat("#include \"cuda/device/", entry.header, "\"\n", "using namespace tilemul::device;\n",
                     "constexpr ", entry.constants, ";\n", "extern \"C\" __global__ void __launch_bounds__(",
                     entry.threads, ", ", entry.blocks_per_sm, ") ", entry.name, "(const __grid_constant__ ",
                     entry.params, " params) {\n  ", entry.function, "<constants>(params);\n}\n"),
          .assembly = {},
          .target = {}};
}

Program multiply_program(const KernelConfig& config, const Blueprint& blueprint) {
  // The tile order and the manner of splitting are parameters, so those configs share one binary.
  KernelConfig compiled = config;
  compiled.band = 0;
  compiled.splits = 1;
  compiled.stream_k = false;
  const std::string entry = concat("tilemul_", name(compiled), config.splits_k() ? "_split" : "");
  if (blueprint.portable) {
    Program program =
        program_of({.name = entry,
                    .header = "sm80/kernel.cuh",
                    .constants = concat("sm80::Constants constants", print(*blueprint.portable)),
                    .function = "sm80::run_block",
                    .params = "sm80::Params",
                    .threads = blueprint.threads,
                    .blocks_per_sm = config.blocks_per_sm});
    program.assembly = mma_wrapper(*blueprint.portable);
    return program;
  }
  Program program = program_of({.name = entry,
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
