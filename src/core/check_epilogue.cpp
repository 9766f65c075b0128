// What the arrays of an epilogue program may be.
#include <algorithm>

#include "core/checks.hpp"
#include "core/dtype_set.hpp"
#include "core/epilogue_program.hpp"

namespace tilemul {
namespace {

using Input = EpilogueProgram::Input;

constexpr DTypeSet readable = floats | eight_bits | index_types | DTypeSet{DType::float64, DType::uint8};

// Up to here, float32 holds every whole number.
constexpr std::int64_t max_counted = std::int64_t{1} << 24;

void check_structure(const Problem& problem, const EpilogueLayouts& layouts) {
  const EpilogueProgram& program = *layouts.program;
  bool fits = layouts.inputs.size() == program.inputs.size() &&
              layouts.outputs.size() == program.output_count() && layouts.outputs[0].layout == problem.out;
  for (std::size_t i = 0; fits && i < layouts.outputs.size(); ++i)
    fits = layouts.outputs[i].slot == output_slot(i) && layouts.outputs[i].layout;
  for (std::size_t i = 0; fits && i < layouts.inputs.size(); ++i) {
    const EpilogueArray& array = layouts.inputs[i];
    const Input& input = program.inputs[i];
    fits = array.slot == slot_arguments + static_cast<int>(input.argument) &&
           (array.layout || input.kind == Input::Kind::values) &&
           (input.kind != Input::Kind::table || (array.table_rows > 0 && array.table_columns > 0));
  }
  require_well_formed(fits, "epilogue", "must have a layout for each of its program's arrays");
  require_well_formed(!problem.c && !problem.bias && problem.activation == Activation::none &&
                          problem.alpha == ScalarForm{} && problem.out_scale == ScalarForm{} &&
                          !(problem.grouping && problem.grouping->row_weights) &&
                          problem.gate_layout == program.product.value_or(GateLayout::halves),
                      "epilogue", "excludes the keywords that it replaces");
}

void check_count(const char* function, const char* lines, std::int64_t count) {
  if (count <= max_counted) return;
  fail(ErrorCode::invalid_argument, "the epilogue uses ", function, ", but has ", count, ' ', lines,
       ", and float32 counts exactly only up to ", max_counted, "; multiply in parts");
}

}  // namespace

void check_epilogue(const Problem& problem, const DTypeSet& storable) {
  const EpilogueLayouts& layouts = *problem.epilogue;
  require_well_formed(layouts.program != nullptr, "epilogue", "must have a program");
  const EpilogueProgram& program = *layouts.program;
  check_structure(problem, layouts);
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const Input& input = program.inputs[i];
    if (const auto& layout = layouts.inputs[i].layout) {
      require_dtype(program.names[input.argument].c_str(), layout->dtype,
                    input.kind == Input::Kind::index ? index_types : readable);
    }
  }
  const DType real = problem.a.dtype == DType::float64 ? DType::float64 : DType::float32;
  for (const EpilogueProgram::Result& result : program.results) {
    const auto require = [&](std::size_t output, DTypeSet allowed) {
      require_dtype(output_name(output), layouts.outputs[output].layout->dtype, allowed);
    };
    const ResultForm& form = result.form;
    if (form.dtype) require(result.output, {*form.dtype});
    if (form.kind != ResultForm::Kind::quantized) {
      require(result.output, form.is_reduction() ? DTypeSet{real} : storable);
    } else if (real == DType::float64) {
      fail(ErrorCode::invalid_type, "the epilogue quantises a float64 product; multiply in float32");
    } else {
      require(result.output + 1, {form.scale_dtype});
    }
  }
  if (program.uses(Operation::row)) check_count("row()", "rows", problem.m);
  if (program.uses(Operation::column)) check_count("column()", "columns", problem.n);
}

}  // namespace tilemul
