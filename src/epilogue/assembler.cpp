// Each addition is held to the limits of an Epilogue.
#include "epilogue/assembler.hpp"

#include "core/text.hpp"
#include "epilogue/expression.hpp"

namespace tilemul {

std::size_t Assembler::add(const EpilogueProgram::Instruction& instruction) {
  const std::size_t index = find_or_add(program.instructions, instruction);
  if (index == Epilogue::max_operations) refuse_long_program();
  return index;
}

std::size_t Assembler::add(const EpilogueProgram::Input& input) {
  const std::size_t index = find_or_add(program.inputs, input);
  if (index == Epilogue::max_arguments) {
    fail(ErrorCode::invalid_argument, "the epilogue reads its arguments in more than ",
         Epilogue::max_arguments, " ways; each width, and each index of a table, counts as one");
  }
  return index;
}

void Assembler::add(EpilogueProgram::Result result) {
  result.output = program.results.empty() ? 0 : program.output_count();
  program.results.push_back(result);
}

}  // namespace tilemul
