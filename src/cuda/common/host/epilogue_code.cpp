// Each instruction becomes one line, which calls the function of its name in common/device/operations.cuh.
#include "cuda/common/host/epilogue_code.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "core/text.hpp"

namespace tilemul::cuda {
namespace {

using Instruction = EpilogueProgram::Instruction;

std::span<const std::size_t> operands_of(const Instruction& instruction) {
  return std::span(instruction.operands)
      .first(static_cast<std::size_t>(row_of(instruction.operation).operands));
}

std::string expression_of(const Instruction& instruction) {
  const Operation operation = instruction.operation;
  const auto constant = [&instruction] {
    return concat("op::constant<Number>(", std::bit_cast<std::uint64_t>(instruction.constant), "ULL)");
  };
  if (operation == Operation::constant) return constant();
  if (operation == Operation::accumulator) return concat("in.accumulator[", instruction.half, ']');
  if (operation == Operation::input)
    return concat("in.inputs[", instruction.input, "][", instruction.half, ']');
  if (operands_of(instruction).empty()) return concat("in.", row_of(operation).name);

  std::vector<std::string> operands;
  for (const std::size_t operand : operands_of(instruction)) operands.push_back(concat('v', operand));
  if (operation == Operation::silu) operands.push_back(constant());
  return concat("op::", row_of(operation).name, '(', join(operands), ')');
}

std::string source_of(const EpilogueProgram& program) {
  std::string text =
      "template <class Number, int input_count, int result_count>\n"
      "__forceinline__ void tilemul::device::run_program(const Operands<Number, input_count>& in, "
      "Number (&out)[result_count][2]) {\n";
  for (std::size_t i = 0; i < program.instructions.size(); ++i)
    text += concat("  const Number v", i, " = ", expression_of(program.instructions[i]), ";\n");
  for (std::size_t i = 0; i < program.results.size(); ++i) {
    const auto& [first, second] = program.results[i].values;
    text += concat("  out[", i, "][0] = v", first, ";\n  out[", i, "][1] = v", second, ";\n");
  }
  return text + "}\n";
}

// 0 for an operation that is a single ordinary instruction.
double activations_in(Operation operation) {
  using enum Operation;
  if (operation == erf) return 3;
  if (operation == tanh) return 2;
  if (operation == gelu || operation == gelu_tanh || operation == silu || operation == sigmoid) return 1;
  const std::array special{exp, log, sqrt, rsqrt, divide};
  return std::ranges::count(special, operation) > 0 ? 0.6 : 0;
}

int live_values_of(const EpilogueProgram& program) {
  std::vector<std::size_t> last_use(program.instructions.size());
  for (std::size_t i = 0; i < last_use.size(); ++i) {
    for (const std::size_t operand : operands_of(program.instructions[i])) last_use[operand] = i;
  }
  int most = 0;
  std::multiset<std::size_t> ends;
  for (std::size_t i = 0; i < last_use.size(); ++i) {
    ends.erase(ends.begin(), ends.upper_bound(i));
    if (program.instructions[i].operation != Operation::constant) ends.insert(last_use[i]);
    most = std::max(most, static_cast<int>(ends.size()));
  }
  return most;
}

}  // namespace

EpilogueCode code_of(const EpilogueProgram& program) {
  EpilogueCode code{.source = source_of(program), .live_values = live_values_of(program)};
  int ordinary = 0;
  for (const Instruction& instruction : program.instructions) {
    if (operands_of(instruction).empty()) continue;
    ++code.operations;
    code.activations += activations_in(instruction.operation);
    ordinary += activations_in(instruction.operation) == 0 ? 1 : 0;
  }
  // The costs of a store and of an activation were fitted to kernels with up to so many.
  constexpr int priced_in = 11;
  code.activations += 0.2 * std::max(ordinary - priced_in, 0);

  std::set<std::size_t> quantized;
  for (const EpilogueProgram::Result& result : program.results) {
    if (result.form.kind == ResultForm::Kind::quantized) quantized.insert(result.values[0]);
  }
  code.quantized_values = static_cast<int>(quantized.size());
  return code;
}

}  // namespace tilemul::cuda
