// An epilogue as data: straight-line code that is run once for each row and each of a Problem's n columns.
//
// split() and join() are gone from it. An array that is twice as wide as n is paired: each column has two
// halves, a Layout's up_offset apart, and the code names the half that it reads or writes.
//
// Every instruction is needed by a result, and follows its operands. Each is rounded by itself: no back end
// fuses a multiply with an add, or the bits would depend on the kernel.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/epilogue.hpp"

namespace tilemul {

enum class Operation : std::uint8_t {
  accumulator,  // The product, with the operands' scales applied.
  input,
  constant,
  row,           // Within the matrix. Along a ragged axis, this and `column` count from the array's start.
  column,        // From 0 to n.
  column_count,  // n.
  negate,
  abs,
  exp,
  log,
  tanh,
  erf,
  sigmoid,
  sqrt,
  rsqrt,
  gelu,
  gelu_tanh,
  silu,  // x * sigmoid(constant * x).
  add,
  subtract,
  multiply,
  divide,
  maximum,  // These two give NaN if either operand is.
  minimum,
  less,  // The comparisons give 1 or 0.
  less_equal,
  equal,
  not_equal,
  fma,
  where,  // The second operand if the first is not 0, and else the third.
};

struct OperationRow {
  std::string_view name;
  int operands;
};

inline constexpr auto operation_table = std::to_array<OperationRow>(
    {{"accumulator", 0},  {"input", 0},     {"constant", 0},  {"row", 0},     {"column", 0},
     {"column_count", 0}, {"negate", 1},    {"abs", 1},       {"exp", 1},     {"log", 1},
     {"tanh", 1},         {"erf", 1},       {"sigmoid", 1},   {"sqrt", 1},    {"rsqrt", 1},
     {"gelu", 1},         {"gelu_tanh", 1}, {"silu", 1},      {"add", 2},     {"subtract", 2},
     {"multiply", 2},     {"divide", 2},    {"maximum", 2},   {"minimum", 2}, {"less", 2},
     {"less_equal", 2},   {"equal", 2},     {"not_equal", 2}, {"fma", 3},     {"where", 3}});
static_assert(operation_table.size() == static_cast<std::size_t>(Operation::where) + 1);

[[nodiscard]] constexpr const OperationRow& row_of(Operation operation) {
  return operation_table[static_cast<std::size_t>(operation)];
}

// Set for what is paired.
using Pairing = std::optional<GateLayout>;

struct EpilogueProgram {
  struct Instruction {
    Operation operation = Operation::constant;
    std::array<std::size_t, 3> operands{};  // Earlier instructions.
    std::size_t input = 0;
    int half = 0;  // Of the accumulator or the input.
    double constant = 0;

    // Constants are compared by their bits.
    bool operator==(const Instruction& other) const;
  };

  // One way in which an argument is read. An argument may have several.
  struct Input {
    enum class Kind : std::uint8_t { values, table, index };

    std::size_t argument = 0;
    Kind kind = Kind::values;
    Pairing pairing{};
    std::size_t index = 0;  // Of a table: the input that chooses its row. No instruction reads that one.

    bool operator==(const Input&) const = default;
  };

  struct Result {
    ResultForm form;
    Pairing pairing{};
    std::array<std::size_t, 2> values{};  // The instruction for each half. Without pairing, they are equal.
    std::size_t output = 0;               // Its place among the call's arrays. Scales take the next one.

    bool operator==(const Result&) const = default;
  };

  std::vector<Instruction> instructions;
  std::vector<Input> inputs;
  std::vector<Result> results;
  Pairing product{};               // If it is set, b has 2n columns.
  std::vector<std::string> names;  // Of the arguments. This is users' text, and must reach no source code.

  [[nodiscard]] bool uses(Operation operation) const;
  [[nodiscard]] std::size_t output_count() const;

  bool operator==(const EpilogueProgram&) const = default;
};

}  // namespace tilemul
