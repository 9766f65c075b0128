// Each instruction becomes a call of a function of device/operations.cl. Constants are printed as bits.
#include "xpu/epilogue.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>

#include "core/names.hpp"
#include "core/slots.h"
#include "core/text.hpp"
#include "epilogue/presets.hpp"

namespace tilemul::xpu {
namespace {

// The keywords' kernel has these inputs. Adding -0 changes nothing, not even the sign of a zero.
struct Keyword {
  int array_slot;
  int number_slot;
  double neutral;

  [[nodiscard]] bool is_in(const EpilogueArray& array) const {
    return array.slot == array_slot || array.slot == number_slot;
  }
};

constexpr std::array keywords{
    Keyword{slot_alpha, slot_alpha_number, 1},         Keyword{slot_c, slot_c, -0.0},
    Keyword{slot_beta_number, slot_beta_number, 1},    Keyword{slot_bias, slot_bias, -0.0},
    Keyword{slot_out_scale, slot_out_scale_number, 1}, Keyword{slot_row_weights, slot_row_weights, 1}};

// One of a program's inputs, among the kernel's.
struct InputPlace {
  std::size_t index;
  bool is_number;  // In every call. Knowing it saves the kernel registers.
};

// A function that runs one of several programs. It reads their inputs first, so that they share that code.
class Function {
 public:
  explicit Function(bool is_integer)
      : is_integer_(is_integer),
        type_(is_integer ? "long" : "Real"),
        prefix_(is_integer ? "integer_" : "real_") {}

  void add(const EpilogueProgram& program, const std::vector<InputPlace>& places,
           std::string_view guard = {}) {
    body_ += concat("  ", guard, "{\n");
    for (std::size_t i = 0; i < program.instructions.size(); ++i)
      body_ += concat("    const ", type_, " v", i, " = ", value_of(program, program.instructions[i], places),
                      ";\n");
    int index = 0;
    for (const EpilogueProgram::Result& result : program.results) {
      for (const std::size_t value : std::span(result.values).first(result.pairing ? 2 : 1))
        body_ += concat("    values[", index++, "] = v", value, ";\n");
    }
    body_ += "    return;\n  }\n";
  }

  [[nodiscard]] std::string text() const {
    std::string text = concat("static inline void ", prefix_, "program(Job job, long row, long column, ",
                              type_, " sum0, ", type_, " sum1, ", type_, "* values) {\n");
    for (const auto& [name, read] : reads_) text += concat("  const ", type_, ' ', name, " = ", read, ";\n");
    return concat(text, body_, "}\n");
  }

 private:
  [[nodiscard]] std::string constant(double number) const {
    if (is_integer_) return concat(static_cast<std::int64_t>(number), 'L');
    return concat("REAL_CONSTANT(", std::bit_cast<std::uint32_t>(static_cast<float>(number)), "U, ",
                  std::bit_cast<std::uint64_t>(number), "UL)");
  }

  std::string read(const EpilogueProgram& program, const EpilogueProgram::Instruction& instruction,
                   const std::vector<InputPlace>& places) {
    const EpilogueProgram::Input& input = program.inputs[instruction.input];
    const auto [place, is_number] = places[instruction.input];
    if (is_number) return concat("job.numbers[", place, ']');
    const std::string start = input.kind == EpilogueProgram::Input::Kind::table
                                  ? concat("take(job, ", place, ", ", places[input.index].index)
                                  : concat("input(job, ", place);
    std::string name = concat("input", place, '_', instruction.half);
    reads_[name] = concat(prefix_, start, ", row, column, ", instruction.half, ')');
    return name;
  }

  std::string value_of(const EpilogueProgram& program, const EpilogueProgram::Instruction& instruction,
                       const std::vector<InputPlace>& places) {
    const Operation operation = instruction.operation;
    const OperationRow& row = row_of(operation);
    if (operation == Operation::accumulator) return concat("sum", instruction.half);
    if (operation == Operation::input) return read(program, instruction, places);
    if (operation == Operation::constant) return constant(instruction.constant);
    if (operation == Operation::column_count) return "job.shape->n";
    if (operation == Operation::row || operation == Operation::column) return std::string(row.name);
    std::vector<std::string> operands;
    for (const std::size_t operand : std::span(instruction.operands).first(row.operands))
      operands.push_back(concat('v', operand));
    if (operation == Operation::silu) operands.push_back(constant(instruction.constant));
    return concat(prefix_, row.name, '(', join(operands), ')');
  }

  bool is_integer_;
  std::string_view type_;
  std::string_view prefix_;
  std::map<std::string, std::string> reads_;
  std::string body_;
};

std::string keywords_function(bool is_integer) {
  Problem problem;
  problem.device = Device::xpu();
  problem.c = problem.bias = Layout{};
  problem.alpha = problem.out_scale = {is_integer ? ScalarForm::Kind::number : ScalarForm::Kind::array};
  problem.out.dtype = is_integer ? DType::int32 : DType::float32;
  if (!is_integer) problem.grouping.emplace().row_weights.emplace();
  Function function(is_integer);
  for (const std::string_view name : activation_names()) {
    problem.activation = parse_activation(name);
    if (is_integer && problem.activation != Activation::none && problem.activation != Activation::relu)
      continue;
    const EpilogueLayouts preset = epilogue_of(problem);
    std::vector<InputPlace> places;
    for (const EpilogueArray& input : preset.inputs) {
      const auto reads_it = [&input](const Keyword& keyword) { return keyword.is_in(input); };
      const auto index =
          static_cast<std::size_t>(std::ranges::find_if(keywords, reads_it) - keywords.begin());
      places.push_back({index, !input.layout});
    }
    function.add(*preset.program, places,
                 concat("if (job.shape->activation == ", static_cast<int>(problem.activation), ") "));
  }
  return function.text();
}

std::string counts(std::size_t inputs, std::size_t values) {
  return concat("#define INPUT_COUNT ", inputs, "\n#define VALUE_COUNT ", values, '\n');
}

}  // namespace

PrintedEpilogue print_epilogue(const EpilogueProgram* program) {
  if (program == nullptr) {
    static const auto* const functions = new std::string(keywords_function(false) + keywords_function(true));
    return {counts(keywords.size(), 1) + "#define FOR_KEYWORDS\n#define STORES_MATRICES\n", *functions,
            keywords.size() + 1, false};
  }
  std::vector<InputPlace> places;
  while (places.size() < program->inputs.size()) places.push_back({places.size(), false});
  Function function(false);
  function.add(*program, places);
  std::size_t values = 0;
  std::size_t reductions = 0;
  for (const EpilogueProgram::Result& result : program->results) {
    values += result.pairing ? 2 : 1;
    reductions += result.form.is_reduction() ? 1 : 0;
  }
  return {concat(counts(places.size(), values), reductions > 0 ? "#define REDUCES\n" : "",
                 reductions < program->results.size() ? "#define STORES_MATRICES\n" : ""),
          function.text(), places.size() + program->results.size(), reductions > 0};
}

std::vector<KernelInput> kernel_inputs(const Problem& problem, const EpilogueLayouts& layouts) {
  std::vector<KernelInput> inputs;
  if (problem.epilogue) {
    for (const EpilogueArray& input : layouts.inputs) inputs.push_back({input});
    return inputs;
  }
  for (const Keyword& keyword : keywords) {
    const auto found = std::ranges::find_if(layouts.inputs, std::bind_front(&Keyword::is_in, keyword));
    inputs.push_back({found != layouts.inputs.end() ? std::optional(*found) : std::nullopt, keyword.neutral});
  }
  return inputs;
}

}  // namespace tilemul::xpu
