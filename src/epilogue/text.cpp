// Operations are numbered, and what they read from outside is written where it is used.
#include "epilogue/text.hpp"

#include "core/text.hpp"
#include "tilemul/options.hpp"

namespace tilemul {
namespace {

std::string half_text(std::string whole, Pairing pairing, int half) {
  return pairing ? concat("split(", whole, ", ", name(*pairing), ")[", half, ']') : std::move(whole);
}

std::string leaf_text(const EpilogueProgram& program, const EpilogueProgram::Instruction& leaf) {
  if (leaf.operation == Operation::constant) return number_text(leaf.constant);
  if (leaf.operation == Operation::accumulator) return half_text("acc", program.product, leaf.half);
  if (leaf.operation != Operation::input) return concat(row_of(leaf.operation).name, "()");
  const EpilogueProgram::Input& input = program.inputs[leaf.input];
  std::string text = program.names[input.argument];
  if (input.kind == EpilogueProgram::Input::Kind::table)
    text = concat("take(", text, ", ", program.names[program.inputs[input.index].argument], ')');
  return half_text(text, input.pairing, leaf.half);
}

std::string result_text(const ResultForm& form, const std::string& value) {
  switch (form.kind) {
    case ResultForm::Kind::sum:
      return concat("sum(", value, ", axis=", form.axis, ')');
    case ResultForm::Kind::max:
      return concat("max(", value, ", axis=", form.axis, ')');
    case ResultForm::Kind::logsumexp:
      return concat("logsumexp(", value, ", axis=", form.axis, ')');
    case ResultForm::Kind::quantized:
      return concat("quantize(", value, ", ", name(*form.dtype), ", ",
                    axes_text({form.block.rows, form.block.columns}), ", ", name(form.scale_dtype),
                    form.power_of_two ? ", power_of_two)" : ")");
    case ResultForm::Kind::matrix:
      break;
  }
  return form.dtype ? concat("cast(", value, ", ", name(*form.dtype), ')') : value;
}

}  // namespace

std::string program_text(const EpilogueProgram& program, std::string_view line_start) {
  std::string text;
  std::vector<std::string> values;
  int lines = 0;
  for (const EpilogueProgram::Instruction& instruction : program.instructions) {
    const OperationRow& row = row_of(instruction.operation);
    if (row.operands == 0) {
      values.push_back(leaf_text(program, instruction));
      continue;
    }
    std::vector<std::string> operands;
    for (const std::size_t operand : std::span(instruction.operands).first(row.operands))
      operands.push_back(values[operand]);
    if (instruction.operation == Operation::silu && instruction.constant != 1)
      operands.push_back(number_text(instruction.constant));
    values.push_back(concat('t', lines++));
    text += concat(line_start, values.back(), " = ", row.name, '(', join(operands), ')');
  }
  for (const EpilogueProgram::Result& result : program.results) {
    std::string value = values[result.values[0]];
    if (result.pairing)
      value = concat("join(", value, ", ", values[result.values[1]], ", ", name(*result.pairing), ')');
    text += concat(line_start, "store ", result_text(result.form, value));
  }
  return text;
}

std::string to_string(const Epilogue& epilogue) { return program_text(*epilogue.program()).substr(1); }

}  // namespace tilemul
