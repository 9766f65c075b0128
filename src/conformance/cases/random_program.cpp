// Grows a program one operation at a time. Each takes the latest value and any others, so that the last
// depends on every argument. Operands are brought into each function's domain.
#include "conformance/cases/programs.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;

class Draft {
 public:
  explicit Draft(Rng& rng) : rng_(rng) {}

  void start(std::vector<Expression> values) { values_ = std::move(values); }

  // Adds some operations, and returns the last.
  Expression grow() {
    for (std::int64_t step = 1 + rng_.below(4); step > 0; --step) {
      const Expression other = any_operand();
      values_.push_back(any_binary(values_.back(), other));
      if (rng_.one_in(2)) values_.push_back(any_unary(values_.back()));
    }
    return values_.back();
  }

  [[nodiscard]] Expression any_value() { return rng_.among(values_); }

  std::vector<Argument> arguments;

 private:
  Expression add_argument(const Argument& argument) {
    arguments.push_back(argument);
    return Expression::argument(arguments.size() - 1);
  }

  Expression any_operand() {
    const DType dtype = rng_.among({float32, bfloat16, float16});
    const Storage storage = rng_.among({row_major, row_major, row_major, column_major, scattered});
    switch (rng_.below(arguments.size() < 6 ? 10 : 5)) {
      case 0:
        return rng_.among({-2.0, 0.3, 1.5});
      case 1:
        return (rng_.one_in(2) ? ops::row() : ops::column()) * 0x1p-6;
      case 2:
      case 3:
      case 4:
        return any_value();
      case 5:
        return add_argument({.number = rng_.among({-0.7, 2.0})});
      case 6: {
        const Expression table = add_argument({.dtype = dtype, .storage = storage});
        return ops::take(table, add_argument({.dtype = rng_.among({int32, int64})}));
      }
      default:
        return add_argument(
            {rng_.among({Extent::row, Extent::column, Extent::scalar, Extent::full, Extent::full}), dtype,
             storage});
    }
  }

  Expression any_unary(const Expression& x) {
    switch (rng_.below(5)) {
      case 0:
        return ops::exp(ops::minimum(-x, 3));
      case 1:
        return rng_.among({ops::log, ops::sqrt, ops::rsqrt})(ops::abs(x) + 0.5);
      case 2:
        return ops::silu(x, rng_.among({1.0, 1.702}));
      default:
        return rng_.among({ops::tanh, ops::erf, ops::sigmoid, ops::relu, ops::gelu, ops::gelu_tanh})(x);
    }
  }

  Expression any_binary(const Expression& x, const Expression& y) {
    const Expression z = any_value();
    // A chain of unbounded products would overflow.
    const Expression bounded = ops::maximum(ops::minimum(y, 4), -4);
    return rng_.among({x + y, x + y, y - x, x * bounded, x / (ops::abs(y) + 1), ops::maximum(x, y),
                       ops::minimum(x, y), ops::fma(x, bounded, z), ops::where(z < y, x, y),
                       ops::where((z >= 0) & (y != 1), y, x)});
  }

  Rng& rng_;
  std::vector<Expression> values_;
};

EpilogueResult any_result(Rng& rng, const Expression& x, bool may_quantize) {
  switch (rng.below(may_quantize ? 7 : 6)) {
    case 0:
    case 1:
      return x;
    case 2:
      return ops::cast(x, rng.among({float32, float16, bfloat16}));
    case 6: {
      const DType dtype = rng.among({e4m3, e5m2, int8});
      return ops::quantize(
          x, dtype,
          rng.among<Block>({{1, 128}, {128, 1}, {128, 128}, {1, 32}, per_row, per_tensor, {3, 50}}));
    }
    default: {
      const int axis = rng.among({-1, -2});
      return rng.among({ops::sum, ops::max, ops::logsumexp})(x, axis);
    }
  }
}

}  // namespace

Program any_program(Rng& rng, bool may_pair, bool may_quantize) {
  const GateLayout layout = rng.among({GateLayout::halves, GateLayout::interleaved});
  const bool splits = may_pair && rng.one_in(3);
  const bool joins = may_pair && rng.one_in(4);
  Draft draft(rng);
  Results results;
  const auto store = [&](const Expression& x) { results.push_back(any_result(rng, x, may_quantize)); };

  draft.start({Expression::accumulator()});
  Expression last = draft.grow();
  if (splits) {
    if (rng.one_in(2)) store(last);
    const auto [first, second] = ops::split(last, layout);
    draft.start({first, first + second, second});
    last = draft.grow();
  }
  store(joins ? ops::join(draft.any_value(), last, layout) : last);
  while (results.size() < 4 && rng.one_in(2)) store(draft.any_value() + last);

  std::vector<std::string> names;
  while (names.size() < draft.arguments.size()) names.push_back(concat('x', names.size()));
  const Epilogue epilogue(results, names);
  return {concat("{\n", to_string(epilogue), "\n}"), epilogue, draft.arguments,
          rng.among({row_major, column_major, scattered})};
}

}  // namespace tilemul::conformance
