// A step whose operands are exact, and whose result fits float32, is allowed no error. That is what makes
// small integers come out exact.
#include "reference/arithmetic.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/text.hpp"
#include "reference/encoding.hpp"

namespace tilemul::reference {
namespace {

using Single = std::numeric_limits<float>;
using Double = std::numeric_limits<double>;

constexpr double infinity = Double::infinity();
constexpr Bounded unspecified{0, infinity};
constexpr Bounded not_a_number{Double::quiet_NaN(), 0};
constexpr double approximation_roundoffs = 16;  // 2^-20 in float32.
constexpr double absolute_roundoffs = 4;        // Of the functions that pass through zero.
constexpr double steepest_slope = 1.13;         // Of gelu. silu reaches 1.1.

bool is_unspecified(Bounded x) { return std::isinf(x.error); }
double lowest(Bounded x) { return x.value - x.error; }
double highest(Bounded x) { return x.value + x.error; }
double magnitude(Bounded x) { return std::abs(x.value) + x.error; }
bool may_be_zero(Bounded x) { return std::abs(x.value) <= x.error; }
Bounded negated(Bounded x) { return {-x.value, x.error}; }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double tanh_cdf(double x) {
  return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

Bounded maximum(Bounded x, Bounded y) {
  if (std::isnan(x.value) || std::isnan(y.value)) return not_a_number;
  if (is_unspecified(x) || is_unspecified(y)) return unspecified;
  if (lowest(x) >= highest(y)) return x;
  if (lowest(y) >= highest(x)) return y;
  return {std::max(x.value, y.value), std::max(x.error, y.error)};
}

// Where the errors leave the outcome open, the bound spans 0 and 1.
Bounded comparison(bool outcome, Bounded x, Bounded y) {
  const bool is_open = x.error + y.error > 0 && std::abs(x.value - y.value) <= x.error + y.error;
  return is_open ? Bounded{0.5, 0.5} : Bounded{outcome ? 1.0 : 0.0, 0};
}

Bounded where(Bounded condition, Bounded x, Bounded y) {
  if (!may_be_zero(condition)) return x;
  if (condition.error == 0) return y;
  const double low = std::min(lowest(x), lowest(y));
  const double high = std::max(highest(x), highest(y));
  if (!std::isfinite(x.value + y.value + low + high)) return unspecified;
  return {(low + high) / 2, (high - low) / 2 + Double::epsilon() * std::max(-low, high)};
}

// The largest power of two that divides a finite number other than zero.
double unit_of(double value) {
  int exponent = 0;
  const auto bits = static_cast<std::int64_t>(std::ldexp(std::frexp(value, &exponent), Double::digits));
  return std::ldexp(static_cast<double>(bits & -bits), exponent - Double::digits);
}

struct Rules : Arithmetic {
  [[nodiscard]] bool is_single() const { return roundoff >= 0x1p-24; }
  [[nodiscard]] double least_normal() const { return is_single() ? Single::min() : Double::min(); }

  // Allows for overflow, and for the spacing of subnormal numbers.
  [[nodiscard]] Bounded in_range(double value, double error) const {
    const double largest = is_single() ? Single::max() : Double::max();
    if (!std::isfinite(value)) return {value, 0};
    if (std::abs(value) - error > largest) return {std::copysign(infinity, value), 0};
    if (!(std::abs(value) + error <= largest)) return unspecified;
    return {value, std::abs(value) < least_normal() ? error + 2 * roundoff * least_normal() : error};
  }

  // The result of one correctly rounded operation, to which its operands brought an error of `carried`.
  [[nodiscard]] Bounded rounded(double value, double carried, double terms) const {
    if (carried == 0) {
      const double single =
          std::abs(value) <= Single::max() ? static_cast<float>(value) : round_to(DType::float32, value);
      if (!may_reorder || single == value) return {is_single() ? single : value, 0};
    }
    return in_range(value, carried + roundoff * ((may_reorder ? terms : std::abs(value)) + carried));
  }

  [[nodiscard]] Bounded add(Bounded x, Bounded y) const {
    if (std::isnan(x.value + y.value)) return not_a_number;
    if (is_unspecified(x) || is_unspecified(y)) return unspecified;
    return rounded(x.value + y.value, x.error + y.error, 1.5 * (std::abs(x.value) + std::abs(y.value)));
  }

  // Not yet rounded.
  [[nodiscard]] static Bounded product(Bounded x, Bounded y) {
    const double value = x.value * y.value;
    if (std::isnan(x.value) || std::isnan(y.value)) return not_a_number;
    if (is_unspecified(x) || is_unspecified(y)) return unspecified;
    if (std::isfinite(value)) return {value, x.error * magnitude(y) + y.error * std::abs(x.value)};
    const auto is_doubtful = [](Bounded factor) { return factor.error > 0 && may_be_zero(factor); };
    return is_doubtful(x) || is_doubtful(y) ? unspecified : Bounded{value, 0};
  }

  [[nodiscard]] Bounded multiply(Bounded x, Bounded y) const {
    const Bounded exact = product(x, y);
    return is_unspecified(exact) ? exact : rounded(exact.value, exact.error, 2 * std::abs(exact.value));
  }

  [[nodiscard]] Bounded fma(Bounded x, Bounded y, Bounded z) const {
    if (may_reorder) return add(multiply(x, y), z);
    if (x.error + y.error + z.error > 0) return add(product(x, y), z);
    if (!is_single()) return {std::fma(x.value, y.value, z.value), 0};
    return {std::fma(static_cast<float>(x.value), static_cast<float>(y.value), static_cast<float>(z.value)),
            0};
  }

  // A subnormal result of an approximation may be flushed to zero.
  [[nodiscard]] Bounded approximate(double value, double error) const {
    return in_range(value, std::abs(value) - error < least_normal() ? error + least_normal() : error);
  }

  [[nodiscard]] Bounded divide(Bounded x, Bounded y) const {
    const double value = x.value / y.value;
    if (std::isnan(x.value) || std::isnan(y.value)) return not_a_number;
    if (is_unspecified(x) || (y.error > 0 && may_be_zero(y))) return unspecified;
    if (!std::isfinite(value)) return x.error > 0 && may_be_zero(x) ? unspecified : Bounded{value, 0};
    if (std::isinf(y.value) || magnitude(x) == 0) return {value, 0};
    const double carried = (x.error + std::abs(value) * y.error) / (std::abs(y.value) - y.error);
    return approximate(value, carried + approximation_roundoffs * roundoff * (std::abs(value) + carried));
  }

  // A function that only rises or only falls. `growth` multiplies its relative error.
  [[nodiscard]] Bounded monotonic(double (*function)(double), Bounded x, double growth,
                                  double absolute) const {
    if (is_unspecified(x)) return x;
    const double value = function(x.value);
    if (!std::isfinite(x.value) || magnitude(x) == 0) return {value, 0};
    double carried = 0;
    for (const double end : {function(lowest(x)), function(highest(x))}) {
      if (end == value || (std::isnan(end) && std::isnan(value))) continue;
      if (!std::isfinite(end - value)) return unspecified;
      carried = std::max(carried, std::abs(end - value));
    }
    const double relative = approximation_roundoffs * growth * (std::abs(value) + carried);
    return approximate(value, carried + roundoff * std::max(relative, absolute));
  }

  // Each smooth activation is x times a weight that rises from 0 to 1.
  [[nodiscard]] Bounded activation(Bounded x, double weight) const {
    if (is_unspecified(x) || std::isnan(x.value)) return x;
    // Where the weight's limit is 0, the formula gives NaN.
    if (std::isinf(x.value)) return weight > 0 ? x : unspecified;
    if (magnitude(x) == 0) return x;
    return approximate(x.value * weight,
                       steepest_slope * x.error + approximation_roundoffs * roundoff * magnitude(x));
  }

  [[nodiscard]] Bounded sum(std::span<const Bounded> terms) const {
    Bounded total;
    double magnitudes = 0;
    double unit = infinity;
    for (const Bounded term : terms) {
      total = {total.value + term.value, total.error + term.error};
      magnitudes += magnitude(term);
      if (total.error == 0 && std::isnormal(term.value)) unit = std::min(unit, unit_of(term.value));
    }
    if (std::isnan(total.value)) return not_a_number;
    if (is_unspecified(total) || std::isinf(total.value)) return total;
    if (in_range(magnitudes, 0).value != magnitudes) return unspecified;
    if (total.error == 0 && magnitudes <= 0x1p24 * unit) return total;
    return in_range(total.value, total.error + static_cast<double>(terms.size()) * roundoff * magnitudes);
  }

  // Partial sums are rescaled as they meet, each time by an approximate exponential.
  [[nodiscard]] Bounded logsumexp(std::span<const Bounded> terms, Bounded largest) const {
    if (!std::isfinite(largest.value) || is_unspecified(largest)) return largest;
    double total = 0;
    double carried = 0;
    for (const Bounded term : terms) {
      total += std::exp(term.value - largest.value);
      carried = std::max(carried, term.error);
    }
    const double value = largest.value + std::log(total);
    const auto count = static_cast<double>(terms.size());
    return in_range(value, carried + roundoff * (count + 16 * approximation_roundoffs + 8 * std::abs(value)));
  }
};

}  // namespace

Bounded Arithmetic::convert(Bounded x) const {
  if (!std::isfinite(x.value)) return {x.value, 0};
  // The bound on an inexact sum covers its last rounding.
  return x.error > 0 ? x : Rules{*this}.rounded(x.value, 0, std::abs(x.value));
}

Bounded Arithmetic::apply(const EpilogueProgram::Instruction& instruction, Bounded x, Bounded y,
                          Bounded z) const {
  const Rules rules{*this};
  const double growth = std::max(1.0, magnitude(x));
  switch (instruction.operation) {
    case Operation::negate:
      return negated(x);
    case Operation::abs:
      return {std::abs(x.value), x.error};
    case Operation::exp:
      return rules.monotonic([](double v) { return std::exp(v); }, x, std::min(growth, 0x1p10), 0);
    case Operation::log:
      return rules.monotonic([](double v) { return std::log(v); }, x, 1, absolute_roundoffs);
    case Operation::tanh:
      return rules.monotonic([](double v) { return std::tanh(v); }, x, 1, absolute_roundoffs);
    case Operation::erf:
      return rules.monotonic([](double v) { return std::erf(v); }, x, 1, absolute_roundoffs);
    case Operation::sigmoid:
      return rules.monotonic(sigmoid, x, std::min(growth, 0x1p10), 0);
    case Operation::sqrt:
      return rules.monotonic([](double v) { return std::sqrt(v); }, x, 1, 0);
    case Operation::rsqrt:
      return rules.monotonic([](double v) { return 1 / std::sqrt(v); }, x, 1, 0);
    case Operation::gelu:
      return rules.activation(x, normal_cdf(x.value));
    case Operation::gelu_tanh:
      return rules.activation(x, tanh_cdf(x.value));
    case Operation::silu:
      return rules.activation(x, sigmoid(instruction.constant * x.value));
    case Operation::add:
      return rules.add(x, y);
    case Operation::subtract:
      return rules.add(x, negated(y));
    case Operation::multiply:
      return rules.multiply(x, y);
    case Operation::divide:
      return rules.divide(x, y);
    case Operation::maximum:
      return maximum(x, y);
    case Operation::minimum:
      return negated(maximum(negated(x), negated(y)));
    case Operation::less:
      return comparison(x.value < y.value, x, y);
    case Operation::less_equal:
      return comparison(x.value <= y.value, x, y);
    case Operation::equal:
      return comparison(x.value == y.value, x, y);
    case Operation::not_equal:
      return comparison(x.value != y.value, x, y);
    case Operation::fma:
      return rules.fma(x, y, z);
    case Operation::where:
      return where(x, y, z);
    default:
      fail(ErrorCode::invalid_argument, row_of(instruction.operation).name, " has no operands");
  }
}

Bounded Arithmetic::reduce(ResultForm::Kind kind, std::span<const Bounded> terms) const {
  const Rules rules{*this};
  if (kind == ResultForm::Kind::sum) return rules.sum(terms);
  Bounded largest{-infinity, 0};
  for (const Bounded term : terms) largest = maximum(largest, term);
  return kind == ResultForm::Kind::max ? largest : rules.logsumexp(terms, largest);
}

}  // namespace tilemul::reference
