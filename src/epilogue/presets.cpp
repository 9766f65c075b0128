// The keywords of a multiply, as a program.
#include "epilogue/presets.hpp"

#include "core/slots.h"
#include "core/text.hpp"

namespace tilemul {
namespace {

// Numbers the arguments as the formula asks for them.
class Keywords {
 public:
  explicit Keywords(const Problem& problem) : problem_(problem) {}

  [[nodiscard]] EpilogueLayouts layouts() {
    Expression value = activate(problem_.activation, before_activation(), problem_.gate_layout);
    if (problem_.out_scale.kind != ScalarForm::Kind::one) {
      // Past this an integer saturates whatever the scale, and below it the product cannot overflow.
      if (is_integer(problem_.out.dtype)) value = ops::maximum(ops::minimum(value, 0x1p32), -0x1p32);
      value = value * scalar("out_scale", problem_.out_scale, slot_out_scale, slot_out_scale_number);
    }
    if (problem_.grouping && problem_.grouping->row_weights)
      value = value * argument("row_weights", {slot_row_weights, problem_.grouping->row_weights});

    EpilogueLayouts layouts{.program = Epilogue({value}, names_).program(),
                            .outputs = {{slot_out, problem_.out}}};
    for (const EpilogueProgram::Input& input : layouts.program->inputs)
      layouts.inputs.push_back(arguments_[input.argument]);
    return layouts;
  }

 private:
  // The order of the terms decides the bits, and each kind of device has its own.
  Expression before_activation() {
    const DeviceKind device = problem_.device.kind;
    Expression value = Expression::accumulator();
    std::optional<Expression> bias;
    if (problem_.bias) bias = argument("bias", {slot_bias, problem_.bias});
    if (problem_.alpha.kind != ScalarForm::Kind::one) {
      const Expression alpha = scalar("alpha", problem_.alpha, slot_alpha, slot_alpha_number);
      value = bias && device == DeviceKind::cuda ? ops::fma(value, alpha, *std::exchange(bias, std::nullopt))
                                                 : value * alpha;
    }
    if (bias && device != DeviceKind::xpu) value = value + *std::exchange(bias, std::nullopt);
    if (problem_.c) {
      const Expression c = argument("c", {slot_c, problem_.c});
      value = ops::fma(c, argument("beta", {slot_beta_number}), value);
    }
    return bias ? value + *bias : value;
  }

  Expression argument(const char* name, const EpilogueArray& array) {
    names_.emplace_back(name);
    arguments_.push_back(array);
    return Expression::argument(arguments_.size() - 1);
  }

  Expression scalar(const char* name, ScalarForm form, Slot array, Slot number) {
    if (form.kind == ScalarForm::Kind::number) return argument(name, {number});
    return argument(name, {array, Layout{.dtype = form.dtype, .alignment_bytes = size_bytes(form.dtype)}});
  }

  const Problem& problem_;
  std::vector<std::string> names_;
  std::vector<EpilogueArray> arguments_;
};

}  // namespace

Expression activate(Activation activation, const Expression& x, GateLayout layout) {
  const auto [gate, up] = is_gated(activation) ? ops::split(x, layout) : std::pair(x, x);
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::relu:
      return ops::relu(x);
    case Activation::gelu:
      return ops::gelu(x);
    case Activation::gelu_tanh:
      return ops::gelu_tanh(x);
    case Activation::silu:
      return ops::silu(x);
    case Activation::swiglu:
      return ops::silu(gate) * up;
    case Activation::geglu:
      return ops::gelu(gate) * up;
    case Activation::swiglu_clamped:
      return ops::silu(ops::minimum(gate, 7), 1.702) * (ops::maximum(ops::minimum(up, 7), -7) + 1);
  }
  fail(ErrorCode::invalid_argument, "the activation is ", static_cast<int>(activation), ", which is none");
}

EpilogueLayouts epilogue_of(const Problem& problem) {
  return problem.epilogue ? *problem.epilogue : Keywords(problem).layouts();
}

}  // namespace tilemul
