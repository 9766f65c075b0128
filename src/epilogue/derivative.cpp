// Cuts the reverse pass loose from the product, at values that are stored, and drops what is then not needed.
#include "epilogue/derivative.hpp"

#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "epilogue/assembler.hpp"
#include "epilogue/reverse_mode.hpp"

namespace tilemul {
namespace {

using Instruction = EpilogueProgram::Instruction;
using Result = EpilogueProgram::Result;
using Source = Derivative::Source;

auto operands_of(auto& instruction) {
  return std::span(instruction.operands).first(row_of(instruction.operation).operands);
}

// How a value depends on the product.
struct Dependence {
  int halves = 0;  // A bit for each.
  bool is_linear = true;
};

std::vector<Dependence> dependences_of(const EpilogueProgram& program) {
  using enum Operation;
  std::vector<Dependence> all;
  for (const Instruction& instruction : program.instructions) {
    const Operation operation = instruction.operation;
    Dependence own{.halves = operation == accumulator ? 1 << instruction.half : 0};
    for (const std::size_t operand : operands_of(instruction))
      own = {own.halves | all[operand].halves, own.is_linear && all[operand].is_linear};
    const auto is_free = [&](std::size_t place) { return all[instruction.operands.at(place)].halves == 0; };
    if (own.halves != 0 && operation != accumulator) {
      own.is_linear &= operation == negate || operation == add || operation == subtract ||
                       ((operation == multiply || operation == fma) && (is_free(0) || is_free(1))) ||
                       (operation == divide && is_free(1));
    }
    all.push_back(own);
  }
  return all;
}

// Whether the results can be computed without the product, given these instructions' values.
bool suffice(const EpilogueProgram& program, std::span<const std::size_t> given) {
  std::vector<bool> is_needed(program.instructions.size());
  for (const Result& result : program.results)
    is_needed[result.values[0]] = is_needed[result.values[1]] = true;
  for (std::size_t i = is_needed.size(); i-- > 0;) {
    if (!is_needed[i] || std::ranges::find(given, i) != given.end()) continue;
    if (program.instructions[i].operation == Operation::accumulator) return false;
    for (const std::size_t operand : operands_of(program.instructions[i])) is_needed[operand] = true;
  }
  return true;
}

// Copies from a reverse pass what its results need.
class Pruner {
 public:
  Pruner(const Derivative& whole, std::map<std::size_t, std::size_t> replacements)
      : whole_(whole),
        replacements_(std::move(replacements)),
        pruned_{.program = {}, .terms = whole.terms, .factor = whole.factor} {}

  [[nodiscard]] Derivative run() && {
    for (Result result : whole_.program.results) {
      for (std::size_t& value : result.values) value = copy(value);
      result.output = pruned_.program.results.size();
      pruned_.program.results.push_back(result);
    }
    return std::move(pruned_);
  }

 private:
  // NOLINTBEGIN(misc-no-recursion): the depth is bounded by the length of a program.
  std::size_t copy(std::size_t index) {
    if (const auto found = replacements_.find(index); found != replacements_.end()) index = found->second;
    if (const auto found = instructions_.find(index); found != instructions_.end()) return found->second;
    Instruction instruction = whole_.program.instructions[index];
    if (instruction.operation == Operation::accumulator)
      fail(ErrorCode::invalid_argument,
           "the epilogue's derivative needs the product, but no result holds it");
    for (std::size_t& operand : operands_of(instruction)) operand = copy(operand);
    if (instruction.operation == Operation::input) instruction.input = copy_input(instruction.input);
    pruned_.program.instructions.push_back(instruction);
    return instructions_[index] = pruned_.program.instructions.size() - 1;
  }

  std::size_t copy_input(std::size_t index) {
    if (const auto found = inputs_.find(index); found != inputs_.end()) return found->second;
    EpilogueProgram::Input input = whole_.program.inputs[index];
    if (input.kind == EpilogueProgram::Input::Kind::table) input.index = copy_input(input.index);
    const Source source = whole_.sources[input.argument];
    input.argument = find_or_add(pruned_.sources, source);
    if (input.argument == pruned_.program.names.size()) {
      pruned_.program.names.push_back(
          source.kind == Source::Kind::argument
              ? whole_.program.names[source.index]
              : concat(source.kind == Source::Kind::gradient ? "the gradient of " : "", "result ",
                       source.index));
    }
    pruned_.program.inputs.push_back(input);
    return inputs_[index] = pruned_.program.inputs.size() - 1;
  }
  // NOLINTEND(misc-no-recursion)

  const Derivative& whole_;
  std::map<std::size_t, std::size_t> replacements_;
  std::map<std::size_t, std::size_t> instructions_;  // From the places there to those here.
  std::map<std::size_t, std::size_t> inputs_;
  Derivative pruned_;
};

bool is_readable(const EpilogueProgram& program, const GradientRequest& request, std::size_t result) {
  return request.is_stored.at(result) && program.results[result].form.kind == ResultForm::Kind::matrix;
}

}  // namespace

bool Derivative::fits_a_kernel() const {
  return !program.results.empty() && program.results.size() <= Epilogue::max_results &&
         program.inputs.size() <= Epilogue::max_arguments &&
         program.instructions.size() <= Epilogue::max_operations;
}

std::optional<Result> result_to_keep(const EpilogueProgram& program, const GradientRequest& request,
                                     DType dtype) {
  const EpilogueProgram backward = reverse_pass(program, request).derivative.program;
  std::vector<std::size_t> stored;
  for (std::size_t i = 0; i < program.results.size(); ++i) {
    if (is_readable(program, request, i))
      std::ranges::copy(program.results[i].values, std::back_inserter(stored));
  }
  if (suffice(backward, stored)) return std::nullopt;

  const std::vector<Dependence> dependences = dependences_of(program);
  std::array<std::vector<std::size_t>, 2> candidates;  // For each half, the latest first.
  for (std::size_t i = dependences.size(); i-- > 0;) {
    const auto [halves, is_linear] = dependences[i];
    if (is_linear && (halves == 1 || halves == 2)) candidates.at(halves - 1).push_back(i);
  }
  // The program may read only one half.
  if (candidates[0].empty()) candidates[0] = candidates[1];
  for (const std::size_t first : candidates[0]) {
    for (const std::size_t second : candidates[1].empty() ? std::vector{first} : candidates[1]) {
      if (const std::array values{first, second}; suffice(backward, values))
        return Result{{.dtype = dtype}, program.product, values, program.output_count()};
    }
  }
  fail(ErrorCode::invalid_argument, "the epilogue reads one half of the product in two ways");
}

Derivative differentiate(const EpilogueProgram& program, const GradientRequest& request) {
  ReversePass pass = reverse_pass(program, request);
  const std::vector<Dependence> dependences = dependences_of(program);
  std::map<std::size_t, std::size_t> replacements;
  for (std::size_t i = 0; i < program.results.size(); ++i) {
    const Result& result = program.results[i];
    for (int half = 0; is_readable(program, request, i) && half < (result.pairing ? 2 : 1); ++half) {
      if (dependences[result.values[half]].halves != 0)
        replacements[result.values[half]] = pass.read({Source::Kind::result, i}, result.pairing, half);
    }
  }
  return Pruner(pass.derivative, std::move(replacements)).run();
}

}  // namespace tilemul
