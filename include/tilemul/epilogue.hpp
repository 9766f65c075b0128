// Epilogue programs: what happens to a product's accumulators before they are stored.
//
//   const Epilogue residual_and_norm([](Expression acc, Expression residual, Expression gain) {
//     const Expression h = acc + residual;
//     return Results{h, h * gain, ops::sum(h * h, -1)};
//   });
//   linear(x, w, h, {.epilogue = residual_and_norm(residual, gain), .results = {u, squares}});
//
// The function runs once, and records a program. docs/reference/epilogues.md defines each operation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tilemul/operand.hpp"

namespace tilemul {

struct EpilogueProgram;
struct ExpressionNode;

// Where the two columns of a pair lie: in the first and second halves, or in even and odd columns.
enum class GateLayout : std::uint8_t { halves, interleaved };

// A number, or an array on the operands' device, which is read when the kernel runs.
using Scalar = std::variant<double, View>;

// A value for each element of the product. It has no conversion to bool, so no branch can depend on it.
class Expression {
 public:
  Expression(double constant);  // NOLINT(google-explicit-constructor)
  explicit Expression(std::shared_ptr<const ExpressionNode> node) : node_(std::move(node)) {}

  // What an Epilogue passes to its function: the product, and then each argument.
  [[nodiscard]] static Expression accumulator();
  [[nodiscard]] static Expression argument(std::size_t index);

  [[nodiscard]] const ExpressionNode& node() const { return *node_; }

 private:
  std::shared_ptr<const ExpressionNode> node_;
};

[[nodiscard]] Expression operator-(const Expression& x);
[[nodiscard]] Expression operator+(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator-(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator*(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator/(const Expression& x, const Expression& y);

// These give 1 or 0. To the last three, as to where(), anything but 0 is true.
[[nodiscard]] Expression operator<(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator<=(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator>(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator>=(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator==(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator!=(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator&(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator|(const Expression& x, const Expression& y);
[[nodiscard]] Expression operator!(const Expression& x);

// How a result's values become its array.
struct ResultForm {
  enum class Kind : std::uint8_t { matrix, sum, max, logsumexp, quantized };

  Kind kind = Kind::matrix;
  int axis = 0;                  // Of a reduction: -1 gives a value for each row, and -2 for each column.
  std::optional<DType> dtype{};  // Unset: any floating-point type that the multiply can store.
  // Only for `quantized`, which takes two arrays: the data, and then the scales.
  Block block{};
  DType scale_dtype = DType::float32;
  bool power_of_two = false;

  [[nodiscard]] bool is_reduction() const { return axis != 0; }

  bool operator==(const ResultForm&) const = default;
};

// One thing that a program stores. It is no Expression, since a tile cannot see another tile's values.
struct EpilogueResult {
  // NOLINTNEXTLINE(google-explicit-constructor)
  EpilogueResult(Expression values, const ResultForm& how = {}) : value(std::move(values)), form(how) {}

  Expression value;
  ResultForm form;
};

using Results = std::vector<EpilogueResult>;

namespace ops {

[[nodiscard]] Expression abs(const Expression& x);
[[nodiscard]] Expression exp(const Expression& x);
[[nodiscard]] Expression log(const Expression& x);
[[nodiscard]] Expression tanh(const Expression& x);
[[nodiscard]] Expression erf(const Expression& x);
[[nodiscard]] Expression sigmoid(const Expression& x);
[[nodiscard]] Expression sqrt(const Expression& x);
[[nodiscard]] Expression rsqrt(const Expression& x);
[[nodiscard]] Expression relu(const Expression& x);
[[nodiscard]] Expression gelu(const Expression& x);
[[nodiscard]] Expression gelu_tanh(const Expression& x);
[[nodiscard]] Expression silu(const Expression& x, double beta = 1);  // x * sigmoid(beta * x).
[[nodiscard]] Expression maximum(const Expression& x, const Expression& y);
[[nodiscard]] Expression minimum(const Expression& x, const Expression& y);
[[nodiscard]] Expression fma(const Expression& x, const Expression& y, const Expression& z);
[[nodiscard]] Expression where(const Expression& condition, const Expression& x, const Expression& y);

[[nodiscard]] Expression row();
[[nodiscard]] Expression column();

// Row index[m] of a table. Both are arguments. A table that is narrower than the product repeats across it.
[[nodiscard]] Expression take(const Expression& table, const Expression& index);

[[nodiscard]] std::pair<Expression, Expression> split(const Expression& x, GateLayout layout);
[[nodiscard]] Expression join(const Expression& first, const Expression& second, GateLayout layout);

[[nodiscard]] EpilogueResult sum(const Expression& x, int axis);
[[nodiscard]] EpilogueResult max(const Expression& x, int axis);
[[nodiscard]] EpilogueResult logsumexp(const Expression& x, int axis);
[[nodiscard]] EpilogueResult cast(const Expression& x, DType dtype);
[[nodiscard]] EpilogueResult quantize(const Expression& x, DType dtype, Block block,
                                      DType scale_dtype = DType::float32, bool power_of_two = false);

}  // namespace ops

// A program with its arguments, for Options::epilogue.
struct EpilogueCall {
  std::shared_ptr<const EpilogueProgram> program;
  std::vector<Scalar> arguments;
};

// A recorded program. Immutable, and cheap to copy.
class Epilogue {
 public:
  static constexpr std::size_t max_arguments = 16;
  static constexpr std::size_t max_results = 8;
  static constexpr std::size_t max_operations = 256;

  // `names` has one entry for each argument. They appear only in messages and explanations.
  Epilogue(const Results& results, std::vector<std::string> names);

  // `function` takes an Expression for the product and one for each argument, and returns one result or
  // Results.
  template <class Function, class = std::enable_if_t<!std::is_same_v<Function, Epilogue>>>
  explicit Epilogue(const Function& function) : Epilogue(record(function)) {}

  // Each argument is a number or a view.
  template <class... Values>
  [[nodiscard]] EpilogueCall operator()(const Values&... arguments) const {
    return {program_, {scalar_of(arguments)...}};
  }

  [[nodiscard]] const std::shared_ptr<const EpilogueProgram>& program() const { return program_; }

 private:
  static Scalar scalar_of(const View& view) { return view; }
  static Scalar scalar_of(double number) { return number; }

  template <class Function, class... Arguments>
  static Epilogue record(const Function& function, const Arguments&... arguments) {
    if constexpr (std::is_invocable_v<Function, Expression, Arguments...>) {
      std::vector<std::string> names;
      while (names.size() < sizeof...(arguments)) names.push_back("argument " + std::to_string(names.size()));
      return {Results{function(Expression::accumulator(), arguments...)}, std::move(names)};
    } else {
      static_assert(sizeof...(arguments) < max_arguments, "the function must take 1 to 17 Expressions");
      return record(function, arguments..., Expression::argument(sizeof...(arguments)));
    }
  }

  std::shared_ptr<const EpilogueProgram> program_;
};

// The program's operations and results, a line for each.
[[nodiscard]] std::string to_string(const Epilogue& epilogue);

}  // namespace tilemul
