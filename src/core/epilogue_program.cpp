// The queries of an EpilogueProgram.
#include "core/epilogue_program.hpp"

#include <algorithm>
#include <bit>

#include "tilemul/problem.hpp"

namespace tilemul {

bool EpilogueProgram::Instruction::operator==(const Instruction& other) const {
  return operation == other.operation && operands == other.operands && input == other.input &&
         half == other.half &&
         std::bit_cast<std::uint64_t>(constant) == std::bit_cast<std::uint64_t>(other.constant);
}

bool EpilogueProgram::uses(Operation operation) const {
  return std::ranges::find(instructions, operation, &Instruction::operation) != instructions.end();
}

std::size_t EpilogueProgram::output_count() const {
  return results.back().output + (results.back().form.kind == ResultForm::Kind::quantized ? 2 : 1);
}

bool EpilogueLayouts::operator==(const EpilogueLayouts& other) const {
  return inputs == other.inputs && outputs == other.outputs &&
         (program == other.program || (program && other.program && *program == *other.program));
}

bool Problem::is_paired() const {
  return is_gated(activation) || (epilogue && epilogue->program && epilogue->program->product);
}

}  // namespace tilemul
