// Programs are short, so a linear search finds what they already have.
#include "epilogue/assembler.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "epilogue/expression.hpp"

namespace tilemul {
namespace {

template <class Part>
std::size_t find_or_add(std::vector<Part>& parts, const Part& part) {
  const auto index = static_cast<std::size_t>(std::ranges::find(parts, part) - parts.begin());
  if (index == parts.size()) parts.push_back(part);
  return index;
}

}  // namespace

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
