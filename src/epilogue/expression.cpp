// Records each operation, and refuses a mistake as it is made, so that a traceback shows its line.
#include "epilogue/expression.hpp"

#include <algorithm>

#include "core/dtype_set.hpp"
#include "core/text.hpp"
#include "tilemul/options.hpp"

namespace tilemul {
namespace {

using Kind = ExpressionNode::Kind;

void inherit(ExpressionNode& node, const ExpressionNode& operand) {
  node.depth = std::max(node.depth, operand.depth + 1);
  if (!node.joined) node.joined = operand.joined;
  if (!operand.widths) return;
  if (!node.widths) node.widths = operand.widths;
  if (node.widths->own != operand.widths->own) {
    fail(ErrorCode::invalid_argument,
         "the epilogue combines two values, of which one has twice the columns of the other; split the wider "
         "one, or join the narrower");
  }
  node.widths->least = std::min(node.widths->least, operand.widths->least);
  node.widths->most = std::max(node.widths->most, operand.widths->most);
}

Expression record(ExpressionNode node) {
  for (const Expression& operand : node.operands) inherit(node, operand.node());
  // The bound on the depth also bounds the recursion that lowers the graph, and that frees it.
  if (node.depth > Epilogue::max_operations) refuse_long_program();
  if (node.kind == Kind::split || node.kind == Kind::join) {
    static_cast<void>(name(node.layout));  // Refuses a number that is no enumerator.
    node.joined = node.kind == Kind::join ? Pairing(node.layout) : std::nullopt;
    if (auto& widths = node.widths) {
      widths->own += node.kind == Kind::join ? 1 : -1;
      widths->least = std::min(widths->least, widths->own);
      widths->most = std::max(widths->most, widths->own);
    }
  }
  // What is joined from arguments alone gets its width here, where it meets the product.
  if (node.widths && node.joined) node.widths->least = std::min(node.widths->least, node.widths->own - 1);
  if (node.widths && node.widths->most - node.widths->least > 1) refuse_three_widths();
  return Expression(std::make_shared<const ExpressionNode>(std::move(node)));
}

EpilogueResult reduction(ResultForm::Kind kind, const Expression& x, int axis) {
  if (axis != -1 && axis != -2) {
    fail(ErrorCode::invalid_argument, "axis is ", axis,
         ", but must be -1, for a value for each row, or -2, for a value for each column");
  }
  return {x, {.kind = kind, .axis = axis}};
}

}  // namespace

void refuse_long_program() {
  fail(ErrorCode::invalid_argument, "the epilogue has more than ", Epilogue::max_operations,
       " operations; do some of its work outside the multiply");
}

void refuse_three_widths() {
  fail(ErrorCode::invalid_argument,
       "the epilogue has values of three widths, but its widest may have only twice the columns of its "
       "narrowest; split or join once");
}

Expression apply(Operation operation, std::vector<Expression> operands, double constant) {
  return record({.operation = operation, .operands = std::move(operands), .constant = constant});
}

Expression::Expression(double constant) : Expression(record({.constant = constant})) {}

Expression Expression::accumulator() {
  return record({.operation = Operation::accumulator, .widths = ExpressionNode::Widths{}});
}

Expression Expression::argument(std::size_t index) {
  return record({.operation = Operation::input, .argument = index});
}

Expression operator-(const Expression& x) { return apply(Operation::negate, {x}); }
Expression operator+(const Expression& x, const Expression& y) { return apply(Operation::add, {x, y}); }
Expression operator-(const Expression& x, const Expression& y) { return apply(Operation::subtract, {x, y}); }
Expression operator*(const Expression& x, const Expression& y) { return apply(Operation::multiply, {x, y}); }
Expression operator/(const Expression& x, const Expression& y) { return apply(Operation::divide, {x, y}); }
Expression operator<(const Expression& x, const Expression& y) { return apply(Operation::less, {x, y}); }
Expression operator<=(const Expression& x, const Expression& y) {
  return apply(Operation::less_equal, {x, y});
}
Expression operator>(const Expression& x, const Expression& y) { return y < x; }
Expression operator>=(const Expression& x, const Expression& y) { return y <= x; }
Expression operator==(const Expression& x, const Expression& y) { return apply(Operation::equal, {x, y}); }
Expression operator!=(const Expression& x, const Expression& y) {
  return apply(Operation::not_equal, {x, y});
}
Expression operator&(const Expression& x, const Expression& y) { return ops::where(x, y != 0, 0); }
Expression operator|(const Expression& x, const Expression& y) { return ops::where(x, 1, y != 0); }
Expression operator!(const Expression& x) { return x == 0; }

namespace ops {

Expression abs(const Expression& x) { return apply(Operation::abs, {x}); }
Expression exp(const Expression& x) { return apply(Operation::exp, {x}); }
Expression log(const Expression& x) { return apply(Operation::log, {x}); }
Expression tanh(const Expression& x) { return apply(Operation::tanh, {x}); }
Expression erf(const Expression& x) { return apply(Operation::erf, {x}); }
Expression sigmoid(const Expression& x) { return apply(Operation::sigmoid, {x}); }
Expression sqrt(const Expression& x) { return apply(Operation::sqrt, {x}); }
Expression rsqrt(const Expression& x) { return apply(Operation::rsqrt, {x}); }
Expression relu(const Expression& x) { return maximum(x, 0); }
Expression gelu(const Expression& x) { return apply(Operation::gelu, {x}); }
Expression gelu_tanh(const Expression& x) { return apply(Operation::gelu_tanh, {x}); }
Expression silu(const Expression& x, double beta) { return apply(Operation::silu, {x}, beta); }
Expression maximum(const Expression& x, const Expression& y) { return apply(Operation::maximum, {x, y}); }
Expression minimum(const Expression& x, const Expression& y) { return apply(Operation::minimum, {x, y}); }

Expression fma(const Expression& x, const Expression& y, const Expression& z) {
  return apply(Operation::fma, {x, y, z});
}

Expression where(const Expression& condition, const Expression& x, const Expression& y) {
  return apply(Operation::where, {condition, x, y});
}

Expression row() { return apply(Operation::row, {}); }
Expression column() { return apply(Operation::column, {}); }

Expression take(const Expression& table, const Expression& index) {
  if (table.node().operation != Operation::input || index.node().operation != Operation::input) {
    fail(ErrorCode::invalid_argument,
         "take's table and index must be arguments of the epilogue, and not values computed in it");
  }
  return record({.kind = Kind::take, .operands = {table, index}});
}

std::pair<Expression, Expression> split(const Expression& x, GateLayout layout) {
  return {record({.kind = Kind::split, .operands = {x}, .half = 0, .layout = layout}),
          record({.kind = Kind::split, .operands = {x}, .half = 1, .layout = layout})};
}

Expression join(const Expression& first, const Expression& second, GateLayout layout) {
  return record({.kind = Kind::join, .operands = {first, second}, .layout = layout});
}

EpilogueResult sum(const Expression& x, int axis) { return reduction(ResultForm::Kind::sum, x, axis); }
EpilogueResult max(const Expression& x, int axis) { return reduction(ResultForm::Kind::max, x, axis); }

EpilogueResult logsumexp(const Expression& x, int axis) {
  return reduction(ResultForm::Kind::logsumexp, x, axis);
}

EpilogueResult cast(const Expression& x, DType dtype) {
  require_dtype("cast's result", dtype, floats | float8s | DTypeSet{DType::float64});
  return {x, {.dtype = dtype}};
}

EpilogueResult quantize(const Expression& x, DType dtype, Block block, DType scale_dtype, bool power_of_two) {
  require_dtype("quantize's result", dtype, float8s | DTypeSet{DType::int8});
  require_dtype("quantize's scale", scale_dtype, floats | DTypeSet{DType::float8_e8m0fnu});
  const auto is_extent = [](std::int64_t extent) { return extent > 0 || extent == whole_axis; };
  if (!is_extent(block.rows) || !is_extent(block.columns)) {
    fail(ErrorCode::invalid_argument, "block is ", axes_text({block.rows, block.columns}),
         ", but each extent must be positive, or -1 for the whole axis");
  }
  return {x,
          {.kind = ResultForm::Kind::quantized,
           .dtype = dtype,
           .block = block,
           .scale_dtype = scale_dtype,
           .power_of_two = power_of_two || scale_dtype == DType::float8_e8m0fnu}};
}

}  // namespace ops
}  // namespace tilemul
