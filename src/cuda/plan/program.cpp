// The source generator.
#include "cuda/plan/program.hpp"

#include <array>
#include <initializer_list>

#include "core/text.hpp"

namespace tilemul::cuda {
namespace {

using device::Element;

constexpr std::string_view target = "sm_90a";

// One member of a designated initialiser.
struct Field {
  template <class Value>
  Field(std::string_view name, const Value& value) : text(concat('.', name, " = ", value)) {}
  Field(std::string_view name, bool value) : Field(name, value ? "true" : "false") {}

  std::string text;
};

std::string braces(std::initializer_list<Field> fields, std::string_view separator = ", ") {
  std::string text;
  for (const Field& field : fields) text += concat(text.empty() ? "" : separator, field.text);
  return concat('{', text, '}');
}

struct ElementNames {
  std::string_view source;
  std::string_view ptx;
};

ElementNames names_of(Element element) {
  constexpr std::array<ElementNames, 5> names{
      {{"float32", "tf32"}, {"float16", "f16"}, {"bfloat16", "bf16"}, {"int8", "s8"}, {"int32", "s32"}}};
  return names.at(static_cast<std::size_t>(element));
}

std::string print(Element element) { return concat("Element::", names_of(element).source); }

std::string print(device::Addend addend) {
  constexpr std::array<std::string_view, 5> walks{"absent", "per_row", "per_column", "pairs", "strided"};
  return braces({{"walk", concat("Walk::", walks.at(static_cast<std::size_t>(addend.walk)))},
                 {"element", print(addend.element)}});
}

std::string print(const device::Formula& formula) {
  return braces({{"sum", print(formula.sum)},
                 {"out", print(formula.out)},
                 {"has_alpha", formula.has_alpha},
                 {"bias", print(formula.bias)},
                 {"c", print(formula.c)},
                 {"activation", concat("Activation::", name(static_cast<Activation>(formula.activation)))},
                 {"has_out_scale", formula.has_out_scale}});
}

std::string print(device::Tiling tiling) {
  return braces({{"rows", tiling.rows},
                 {"columns", tiling.columns},
                 {"cluster_rows", tiling.cluster_rows},
                 {"cluster_columns", tiling.cluster_columns}});
}

std::string print(const device::sm90::Plane& plane) {
  return braces({{"follows_columns", plane.follows_columns},
                 {"mn_major", plane.mn_major},
                 {"is_weight", plane.is_weight},
                 {"offset_bytes", plane.offset_bytes},
                 {"boxes", plane.boxes},
                 {"box_extent", plane.box_extent},
                 {"box_bytes", plane.box_bytes},
                 {"slice_lines", plane.slice_lines}});
}

std::string print(const device::sm90::MmaOperand& operand) {
  return braces({{"mn_major", operand.mn_major},
                 {"offset_bytes", operand.offset_bytes},
                 {"depth_step_bytes", operand.depth_step_bytes},
                 {"descriptor", concat(operand.descriptor, "ULL")}});
}

std::string print(device::sm90::Piece piece) {
  return braces({{"columns", piece.columns}, {"line_bytes", piece.line_bytes}});
}

std::string print(const device::sm90::StoreConstants& store) {
  return braces({{"by_tma", store.by_tma},
                 {"transposed", store.transposed},
                 {"rows", store.rows},
                 {"full", print(store.full)},
                 {"tail", print(store.tail)},
                 {"buffers", store.buffers},
                 {"buffer_bytes", store.buffer_bytes},
                 {"offset_bytes", store.offset_bytes}});
}

std::string print(const device::sm90::Constants& kernel) {
  std::string planes;
  for (int i = 0; i < kernel.plane_count; ++i) planes += concat(i == 0 ? "" : ", ", print(kernel.planes[i]));
  return braces({{"input", print(kernel.input)},
                 {"tiling", print(kernel.tiling)},
                 {"mma_columns", kernel.mma_columns},
                 {"consumers", kernel.consumers},
                 {"row_blocks", kernel.row_blocks},
                 {"pingpong", kernel.pingpong},
                 {"producer_registers", kernel.producer_registers},
                 {"consumer_registers", kernel.consumer_registers},
                 {"swapped", kernel.swapped},
                 {"splits", kernel.splits},
                 {"stages", kernel.stages},
                 {"slabs", kernel.slabs},
                 {"slab_bytes", kernel.slab_bytes},
                 {"plane_count", kernel.plane_count},
                 {"planes", concat('{', planes, '}')},
                 {"left", print(kernel.left)},
                 {"right", print(kernel.right)},
                 {"formula", print(kernel.formula)},
                 {"store", print(kernel.store)},
                 {"bias_offset_bytes", kernel.bias_offset_bytes},
                 {"barriers_offset_bytes", kernel.barriers_offset_bytes}},
                ",\n    ");
}

// The definition of ptx::wgmma() for the kernel's one shape.
std::string wgmma_wrapper(const device::sm90::Constants& kernel) {
  const bool integer = device::is_integer(kernel.input);
  const int element_bytes = device::size_of(kernel.input);
  const int sums = kernel.mma_columns / 2;
  std::string registers;
  std::string constraints;
  for (int i = 0; i < sums; ++i) {
    registers += concat(i == 0 ? "%" : ", %", i);
    constraints += concat(i == 0 ? "" : ", ", integer ? "\"+r\"" : "\"+f\"", "(sums[", i, "])");
  }
  // Floating-point forms take two signs, and 16-bit ones then two transpose flags.
  std::string modifiers = integer ? "" : ", 1, 1";
  if (element_bytes == 2)
    modifiers += concat(kernel.left.mn_major ? ", 1" : ", 0", kernel.right.mn_major ? ", 1" : ", 0");

  const std::string_view input = names_of(kernel.input).ptx;
  return concat("namespace tilemul::device::ptx {\n", "template <MmaShape shape, class Sum>\n",
                "__forceinline__ void wgmma(Sum (&sums)[shape.columns / 2], uint64 left, uint64 right, bool "
                "accumulate) {\n",
                "  asm volatile(\"{ .reg .pred p; setp.ne.u32 p, %", sums + 2,
                ", 0; wgmma.mma_async.sync.aligned.m64n", kernel.mma_columns, 'k',
                device::sm90::mma_depth_bytes / element_bytes, integer ? ".s32." : ".f32.", input, '.', input,
                " {", registers, "}, %", sums, ", %", sums + 1, ", p", modifiers, "; }\"\n", "      : ",
                constraints, "\n",
                "      : \"l\"(left), \"l\"(right), \"r\"(static_cast<uint32>(accumulate)));\n}\n}\n");
}

struct EntryPoint {
  std::string name;
  std::string_view header;
  std::string constants;  // A definition of `constants`, the template argument of `function`.
  std::string_view function;
  std::string_view params;
  int threads;
};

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

}  // namespace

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
                                .params = "sm90::Params",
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

Program repack_program(int element_bytes) {
  return program_of({.name = "tilemul_repack",
                     .header = "common/repack.cuh",
                     .constants = concat("int constants = ", element_bytes),
                     .function = "repack",
                     .params = "RepackParams",
                     .threads = device::max_block_threads});
}

}  // namespace tilemul::cuda
