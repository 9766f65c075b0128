// The terms of an integer result reach 2^61, which a double would round, so they have a loop of their own.
#include "reference/epilogue.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "reference/encoding.hpp"

namespace tilemul::reference {
namespace {

using Instruction = EpilogueProgram::Instruction;

Bounded read(const Instruction& leaf, const Element& element) {
  const auto half = static_cast<std::size_t>(leaf.half);
  switch (leaf.operation) {
    case Operation::accumulator:
      return element.accumulator[half];
    case Operation::input:
      return {element.inputs[leaf.input][half]};
    case Operation::row:
      return {static_cast<double>(element.row)};
    case Operation::column:
      return {static_cast<double>(element.column)};
    case Operation::column_count:
      return {static_cast<double>(element.column_count)};
    default:
      return {leaf.constant};
  }
}

std::int64_t apply_exactly(Operation operation, std::int64_t x, std::int64_t y, std::int64_t z) {
  switch (operation) {
    case Operation::add:
      return x + y;
    case Operation::multiply:
      return x * y;
    case Operation::fma:
      return x * y + z;
    case Operation::maximum:
      return std::max(x, y);
    case Operation::minimum:
      return std::min(x, y);
    default:
      fail(ErrorCode::invalid_argument, row_of(operation).name, " has no integer result");
  }
}

}  // namespace

Interpreter::Interpreter(const EpilogueProgram& program, double roundoff, bool is_preset, DType out_dtype)
    : program_(program),
      arithmetic_{roundoff, is_preset},
      integer_dtype_(is_preset && is_integer(out_dtype) ? std::optional(out_dtype) : std::nullopt),
      values_(program.instructions.size()),
      integers_(program.instructions.size()) {}

const std::vector<Bounded>& Interpreter::run(const Element& element) {
  if (integer_dtype_) {
    run_exactly(element);
    return values_;
  }
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Instruction& instruction = program_.instructions[i];
    const auto [x, y, z] = instruction.operands;
    values_[i] = row_of(instruction.operation).operands == 0
                     ? arithmetic_.convert(read(instruction, element))
                     : arithmetic_.apply(instruction, values_[x], values_[y], values_[z]);
  }
  return values_;
}

void Interpreter::run_exactly(const Element& element) {
  for (std::size_t i = 0; i < integers_.size(); ++i) {
    const Instruction& instruction = program_.instructions[i];
    const auto [x, y, z] = instruction.operands;
    integers_[i] = row_of(instruction.operation).operands == 0
                       ? static_cast<std::int64_t>(read(instruction, element).value)
                       : apply_exactly(instruction.operation, integers_[x], integers_[y], integers_[z]);
  }
  const std::size_t result = program_.results[0].values[0];
  values_[result] = {round_to(*integer_dtype_, static_cast<double>(integers_[result])), 0};
}

}  // namespace tilemul::reference
