// A program is a few constants, the files of device/, and among them its epilogue. None of that is a user's
// text.
#include "xpu/program.hpp"

#include <algorithm>
#include <bit>

#include "core/nf4.hpp"
#include "core/text.hpp"
#include "tilemul/moe.hpp"
#include "xpu/epilogue.hpp"
#include "xpu/shape.hpp"

namespace tilemul::xpu {
namespace {

template <class Number>
std::string define(std::string_view macro, Number value) {
  return concat("#define ", macro, ' ', static_cast<int>(value), '\n');
}

// OpenCL C cannot include the C++ that defines these.
std::string enumerators() {
  using enum Grouping::Form;
  std::string text =
      concat(define("storage_packed", Storage::packed), define("storage_sparse", Storage::sparse),
             define("ragged_m", ragged_m), define("ragged_n", ragged_n), define("ragged_k", ragged_k),
             define("masked", masked));
  for (int type = 0; type < row_count<DType>; ++type)
    text += define(concat("type_", name(static_cast<DType>(type))), type);
  text += "constant uint nf4_bits[] = {";
  for (const float value : nf4_values) text += concat(std::bit_cast<std::uint32_t>(value), "U, ");
  text += "};\n";
  using Kind = ResultForm::Kind;
  text += concat(define("result_sum", Kind::sum), define("result_max", Kind::max),
                 define("result_logsumexp", Kind::logsumexp));
  return text;
}

// The directive makes a compiler's log name the file.
std::string text_of(std::string_view file, std::string_view folder = "xpu/device/") {
  const std::string name = concat(folder, file);
  return concat("#line 1 \"", name, "\"\n",
                std::ranges::find(device_sources(), name, &jit::SourceFile::name)->text);
}

// What every program begins with, after its own constants.
std::string common_text(std::size_t arrays) {
  std::vector<std::string> arguments;
  while (arguments.size() < arrays) arguments.push_back(concat("array", arguments.size()));
  return concat(define("ARRAY_COUNT", arrays), "#define ARRAY_PARAMETERS Address ",
                join(arguments, ", Address "), "\n#define ARRAY_ARGUMENTS ", join(arguments), '\n',
                enumerators(), text_of("slots.h", "core/"), text_of("interface.h"), text_of("numbers.cl"),
                text_of("arrays.cl"));
}

// Otherwise Intel's compiler takes every offset into a buffer to fit 32 bits.
constexpr std::string_view long_offsets = " -cl-intel-greater-than-4GB-buffer-required";

std::string_view addressing_option(const Hardware& hardware) {
  return hardware.is_intel_gpu ? long_offsets : "";
}

Program program_with_scales(const Hardware& hardware, int work_items, std::size_t arrays,
                            const std::string& kernels) {
  return {concat(define("WORK_ITEMS", work_items), define("INPUT_COUNT", 0), common_text(arrays),
                 text_of("scales.cl"), kernels),
          concat("-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt", addressing_option(hardware))};
}

// The engine has no FP8, and bfloat16 holds both kinds exactly.
std::string engine_constants(const Tiling& tiling, const EngineInputs& inputs) {
  const DType engine = is_float8(inputs.a) ? DType::bfloat16 : inputs.a;
  return concat(define("SUB_GROUP_ROWS", tiling.sub_group_rows()),
                define("SUB_GROUP_COLUMNS", Tiling::sub_group_columns), define("ENGINE_TYPE", engine),
                define("ENGINE_BITS", bits_in(engine)), define("A_TYPE", inputs.a),
                define("A_BITS", bits_in(inputs.a)), define("B_TYPE", inputs.b),
                define("B_BITS", bits_in(inputs.b)),
                define("B_COLUMNS_ADJOIN", inputs.b_columns_adjoin ? 1 : 0));
}

}  // namespace

Sums sums_of(const device::Shape& shape) {
  if (type_of(shape.operands[device::side_a]) == DType::float64) return Sums::float64;
  const auto is_whole = [&](int side) {
    return type_of(shape.operands[side]) == DType::int8 && !has(shape, part_of(side, part_scale));
  };
  return is_whole(device::side_a) && is_whole(device::side_b) ? Sums::int64 : Sums::float32;
}

Program program_for(const Hardware& hardware, const Tiling& tiling, Sums sums,
                    const EpilogueProgram* epilogue, std::optional<EngineInputs> inputs,
                    std::string_view built_ins) {
  std::string source = concat(define("TILE_ROWS", tiling.rows), define("TILE_COLUMNS", tiling.columns),
                              define("WORK_ITEMS", tiling.work_items()));
  if (sums != Sums::float32) source += define(sums == Sums::float64 ? "SUMS_IN_FLOAT64" : "SUMS_IN_INT64", 1);
  if (inputs) source += concat(engine_constants(tiling, *inputs), built_ins);
  const PrintedEpilogue printed = print_epilogue(epilogue);
  source += printed.constants + common_text(device::first_input + printed.arrays + (printed.reduces ? 1 : 0));
  source += text_of("operands.cl") + text_of("scheduler.cl");
  source += inputs ? text_of("xe_fragments.cl") + text_of("xe.cl") : text_of("plain.cl");
  source +=
      concat(text_of("operations.cl"), "#line 1 \"the epilogue\"\n", printed.functions,
             text_of("epilogue.cl"), printed.reduces ? text_of("reductions.cl") : "", text_of("kernel.cl"));
  if (!inputs) source += text_of("indices.cl");

  std::string options = inputs ? "-cl-std=CL3.0" : "-cl-std=CL1.2";
  options += addressing_option(hardware);
  if (hardware.is_intel_gpu && hardware.has_engine) options += " -cl-intel-256-GRF-per-thread";
  return {source, options};
}

std::string for_level_zero(std::string options) {
  if (const std::size_t at = options.find(long_offsets); at != std::string::npos)
    options.replace(at, long_offsets.size(), " -ze-opt-greater-than-4GB-buffer-required");
  return options;
}

Program quantizing_program(const Hardware& hardware) {
  return program_with_scales(hardware, quantizing_work_items, device::array_scale + 1,
                             text_of("quantize.cl"));
}

Program routing_program(const Hardware& hardware) {
  return program_with_scales(hardware, routing_work_items, device::moe_array_count,
                             concat(define("MAX_EXPERTS", max_experts), text_of("routing.cl"),
                                    text_of("choose.cl"), text_of("tiles.cl")));
}

}  // namespace tilemul::xpu
