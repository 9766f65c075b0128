// One walk over the fields both writes and reads them, so the two cannot disagree.
#include "epilogue/serialization.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "core/text.hpp"

namespace tilemul {
namespace {

using Input = EpilogueProgram::Input;
using Kind = ResultForm::Kind;

constexpr std::size_t version = 1;  // Changes with the fields, and with the order of any enumeration here.

void require(bool holds) {
  if (holds) return;
  fail(ErrorCode::invalid_argument,
       "the epilogue's code is damaged, or is from another release of tilemul; trace the program again");
}

struct Writer {
  template <class T>
  void field(const T& value, T /*most*/) {
    text += concat(text.empty() ? "" : ".", static_cast<std::uint64_t>(value));
  }

  std::string text;
};

struct Reader {
  template <class T>
  void field(T& value, T most) {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    require(error == std::errc() && number <= static_cast<std::uint64_t>(most));
    text.remove_prefix(std::min(static_cast<std::size_t>(end - text.data()) + 1, text.size()));
    value = static_cast<T>(number);
  }

  std::string_view text;
};

template <class T>
void visit_optional(auto& stream, std::optional<T>& value, T most) {
  bool is_set = value.has_value();
  stream.field(is_set, true);
  if (!is_set) return;
  T content = value.value_or(T{});
  stream.field(content, most);
  value = content;
}

template <class T>
void visit_bits(auto& stream, T& value) {
  auto bits = std::bit_cast<std::uint64_t>(value);
  stream.field(bits, ~std::uint64_t{0});
  value = std::bit_cast<T>(bits);
}

template <class T>
std::vector<T>& visit_size(auto& stream, std::vector<T>& parts, std::size_t most) {
  std::size_t size = parts.size();
  stream.field(size, most);
  parts.resize(size);
  return parts;
}

void visit(auto& stream, EpilogueProgram& program) {
  constexpr GateLayout last_layout = GateLayout::interleaved;
  constexpr auto last_dtype = static_cast<DType>(15);  // is_valid() says which of them a result may have.
  std::size_t release = version;
  stream.field(release, version);
  visit_size(stream, program.names, Epilogue::max_arguments);
  visit_optional(stream, program.product, last_layout);
  for (Input& input : visit_size(stream, program.inputs, Epilogue::max_arguments)) {
    stream.field(input.argument, Epilogue::max_arguments);
    stream.field(input.kind, Input::Kind::index);
    visit_optional(stream, input.pairing, last_layout);
    if (input.kind == Input::Kind::table) stream.field(input.index, Epilogue::max_arguments);
  }
  for (auto& instruction : visit_size(stream, program.instructions, Epilogue::max_operations)) {
    const Operation& operation = instruction.operation;
    stream.field(instruction.operation, static_cast<Operation>(operation_table.size() - 1));
    for (std::size_t& operand : std::span(instruction.operands).first(row_of(operation).operands))
      stream.field(operand, Epilogue::max_operations);
    if (operation == Operation::input) stream.field(instruction.input, Epilogue::max_arguments);
    if (operation == Operation::input || operation == Operation::accumulator)
      stream.field(instruction.half, 1);
    if (operation == Operation::constant || operation == Operation::silu)
      visit_bits(stream, instruction.constant);
  }
  for (EpilogueProgram::Result& result : visit_size(stream, program.results, Epilogue::max_results)) {
    ResultForm& form = result.form;
    int place = -form.axis;
    stream.field(form.kind, Kind::quantized);
    stream.field(place, 2);
    form.axis = -place;
    visit_optional(stream, form.dtype, last_dtype);
    visit_optional(stream, result.pairing, last_layout);
    for (std::size_t& value : result.values) stream.field(value, Epilogue::max_operations);
    if (form.kind != Kind::quantized) continue;
    visit_bits(stream, form.block.rows);
    visit_bits(stream, form.block.columns);
    stream.field(form.scale_dtype, last_dtype);
    stream.field(form.power_of_two, true);
  }
}

// Whether the builder gives this form.
bool is_valid(const ResultForm& form) {
  if (form.kind == Kind::matrix) return form == (form.dtype ? ops::cast(0, *form.dtype).form : ResultForm{});
  if (form.kind != Kind::quantized) return form.is_reduction() && !form.dtype;
  return form.dtype &&
         form == ops::quantize(0, *form.dtype, form.block, form.scale_dtype, form.power_of_two).form;
}

void check(const EpilogueProgram& program) {
  const std::vector<Input>& inputs = program.inputs;
  for (const Input& input : inputs) {
    require(input.argument < program.names.size() && !(input.kind == Input::Kind::index && input.pairing));
    if (input.kind == Input::Kind::table)
      require(input.index < inputs.size() && inputs[input.index].kind == Input::Kind::index);
  }
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    const auto& [operation, operands, input, half, constant] = program.instructions[i];
    require(row_of(operation).operands == 0 || std::ranges::max(operands) < i);
    if (operation == Operation::accumulator) require(half == 0 || program.product);
    if (operation != Operation::input) continue;
    require(input < inputs.size() && inputs[input].kind != Input::Kind::index &&
            (half == 0 || inputs[input].pairing));
  }
  require(!program.results.empty());
  for (const EpilogueProgram::Result& result : program.results) {
    require(std::ranges::max(result.values) < program.instructions.size() && is_valid(result.form) &&
            (result.pairing || result.values[0] == result.values[1]));
  }
}

}  // namespace

std::string serialize(const EpilogueProgram& program) {
  Writer writer;
  EpilogueProgram copy = program;
  visit(writer, copy);
  return writer.text;
}

EpilogueProgram deserialize(std::string_view text) {
  Reader reader{text};
  EpilogueProgram program;
  visit(reader, program);
  require(serialize(program) == text);
  check(program);
  for (std::size_t i = 0; i < program.names.size(); ++i) program.names[i] = concat("argument ", i);
  for (std::size_t output = 0; EpilogueProgram::Result & result : program.results) {
    result.output = output;
    output += result.form.kind == Kind::quantized ? 2 : 1;
  }
  return program;
}

}  // namespace tilemul
