// The chain rule for each of the presets in epilogue/presets.cpp.
#include "layers/activation_gradient.hpp"

#include <numbers>

#include "core/text.hpp"

namespace tilemul::layers {
namespace {

// Of x * sigmoid(y), where `growth` is x times the slope of y.
Expression gated_slope(const Expression& y, const Expression& growth) {
  const Expression s = ops::sigmoid(y);
  return ops::fma(s * (1 - s), growth, s);
}

Expression gelu_slope(const Expression& x) {
  constexpr double root_of_half = std::numbers::sqrt2 / 2;
  const Expression density = ops::exp(x * x * -0.5) * (std::numbers::inv_sqrtpi * root_of_half);
  return ops::fma(x, density, ops::fma(ops::erf(x * root_of_half), 0.5, 0.5));
}

Expression gelu_tanh_slope(const Expression& x) {
  constexpr double cubic = 0.044715;
  const Expression linear = x * (2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return gated_slope(linear * ops::fma(x * x, cubic, 1), linear * ops::fma(x * x, 3 * cubic, 1));
}

}  // namespace

Expression activation_gradient(Activation activation, const Expression& x, GateLayout layout,
                               const Expression& gradient) {
  const auto [gate, up] = is_gated(activation) ? ops::split(x, layout) : std::pair(x, x);
  switch (activation) {
    case Activation::none:
      return gradient;
    case Activation::relu:
      return ops::where(x <= 0, 0, gradient);
    case Activation::gelu:
      return gradient * gelu_slope(x);
    case Activation::gelu_tanh:
      return gradient * gelu_tanh_slope(x);
    case Activation::silu:
      return gradient * gated_slope(x, x);
    case Activation::swiglu:
      return ops::join(gradient * up * gated_slope(gate, gate), gradient * ops::silu(gate), layout);
    case Activation::geglu:
      return ops::join(gradient * up * gelu_slope(gate), gradient * ops::gelu(gate), layout);
    case Activation::swiglu_clamped: {
      const Expression low_gate = ops::minimum(gate, 7);
      const Expression of_gate = gradient * (ops::maximum(ops::minimum(up, 7), -7) + 1) *
                                 gated_slope(low_gate * 1.702, low_gate * 1.702);
      return ops::join(ops::where(gate > 7, 0, of_gate),
                       ops::where(ops::abs(up) > 7, 0, gradient * ops::silu(low_gate, 1.702)), layout);
    }
  }
  fail(ErrorCode::invalid_argument, "the activation is ", static_cast<int>(activation), ", which is none");
}

}  // namespace tilemul::layers
