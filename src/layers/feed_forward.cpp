// A program may have only the arguments that it reads, so each is put together from what is wanted.
#include "layers/feed_forward.hpp"

#include "core/checks.hpp"
#include "core/describe_operand.hpp"
#include "core/problem.hpp"
#include "epilogue/presets.hpp"
#include "layers/activation_gradient.hpp"
#include "layers/program_call.hpp"
#include "layers/quantized_input.hpp"
#include "layers/requantized_weights.hpp"
#include "runtime/selection.hpp"

namespace tilemul::layers {

FeedForward::FeedForward(Call& call, const View& given_x, const Operand& given_gate_up,
                         const Operand& given_down, const MlpOptions& given_options)
    : x(call.input("x", given_x)),
      gate_up(call.input("gate_up", given_gate_up)),
      down(call.input("down", given_down)),
      options(given_options) {
  options.gate_up_bias = call.input("gate_up_bias", given_options.gate_up_bias);
  options.down_bias = call.input("down_bias", given_options.down_bias);
  options.reduction = call.reduction_for(x.dtype, given_options.reduction);
  call.options(options.activation, options.gate_layout, options.quantize_input, options.reduction);
}

void FeedForward::check(bool has_experts) const {
  require_axes("x", x.shape, 2, "[tokens, columns]");
  require_dtype("x", x.dtype, floats);
  const std::string_view activation = name(options.activation);
  check_gate_layout(options.gate_layout, options.activation);
  check_operand("gate_up", gate_up);
  check_operand("down", down);
  const Axes first = gate_up.shape();
  const int axes = has_experts ? 3 : 2;
  const char* const opening = has_experts ? "[experts, " : "[";
  require_axes("gate_up", first, axes, concat(opening, "width of the pre-activation, columns of x]"));
  require_axes("down", down.shape(), axes, concat(opening, "columns of x, width of the activation]"));
  const auto shape_of = [&](std::initializer_list<std::int64_t> extents) {
    Axes shape = has_experts ? Axes{first[0]} : Axes{};
    for (const std::int64_t extent : extents) shape.push_back(extent);
    return shape;
  };
  const std::int64_t halves = is_gated(options.activation) ? 2 : 1;
  const std::int64_t columns = x.shape[1];
  if (first[axes - 1] != columns || first_width() % halves != 0 || columns > max_k) {
    fail(ErrorCode::invalid_argument, "gate_up has shape ", axes_text(first), ", but must end in the ",
         columns, " columns of x", halves == 2 ? ", after an even number of rows for a gated activation" : "",
         "; pass weights that are stored the other way round as their transpose");
  }
  if (const Axes expected = shape_of({columns, first_width() / halves}); down.shape() != expected) {
    fail(ErrorCode::invalid_argument, "down has shape ", axes_text(down.shape()), ", but must be ",
         axes_text(expected), " to follow a gate_up of shape ", axes_text(first), " and activation '",
         activation, "'");
  }
  if (options.gate_up_bias) require_floats("gate_up_bias", *options.gate_up_bias, shape_of({first_width()}));
  if (options.down_bias) require_floats("down_bias", *options.down_bias, shape_of({columns}));
}

void FeedForward::check_gradients(const View& out_gradient, const MlpGradients& wanted) const {
  require_dtype("out_gradient", out_gradient.dtype, {x.dtype});
  require_floats("out_gradient", out_gradient, x.shape);
  if (wanted.x) require_floats("gradients.x", *wanted.x, x.shape);
  check_weight_gradient("gate_up", wanted.gate_up, gate_up);
  check_weight_gradient("down", wanted.down, down);
  check_bias_gradient("gate_up_bias", wanted.gate_up_bias, options.gate_up_bias);
  check_bias_gradient("down_bias", wanted.down_bias, options.down_bias);
}

void FeedForward::requantize_weights(Builder& builder, std::int64_t rows) {
  if (!options.quantize_input || !requantizing_pays(builder, {gate_up, down}, rows, *options.reduction))
    return;
  gate_up = requantized(builder, gate_up);
  down = requantized(builder, down);
}

bool FeedForward::rounds_inputs(const Builder& builder) const {
  if (!options.quantize_input) return false;
  static_cast<void>(input_dtype("gate_up", gate_up));
  static_cast<void>(input_dtype("down", down));
  return rounding_pays(builder, gate_up, x.shape[0], *options.reduction) &&
         rounding_pays(builder, down, x.shape[0], *options.reduction);
}

Options FeedForward::first_options(std::vector<MutableView> arrays,
                                   const std::optional<MutableView>& pre_activation) const {
  const std::optional<View>& bias = options.gate_up_bias;
  if (arrays.size() == 1 && !pre_activation) {
    return {.bias = bias,
            .activation = options.activation,
            .gate_layout = options.gate_layout,
            .reduction = options.reduction};
  }
  ProgramCall program;
  Expression before = Expression::accumulator();
  if (bias) before = before + program.argument("gate_up_bias", with_axis(*bias, bias->shape.size() - 1));
  const Expression after = activate(options.activation, before, options.gate_layout);
  program.store(
      arrays.size() == 2 ? ops::quantize(after, arrays[0].dtype, QuantizedInput::run) : EpilogueResult(after),
      arrays);
  if (pre_activation) program.store(before, {*pre_activation});
  return program.options(options.reduction);
}

Stores FeedForward::through_down(const View& pre_activation, const ThroughDown& wanted) const {
  ProgramCall program;
  const Expression p = Expression::accumulator();
  const bool reads_z = options.activation != Activation::none || wanted.activation || wanted.of_row_weights;
  const Expression z = reads_z ? program.argument("pre_activation", pre_activation) : 0;
  std::optional<Expression> w;
  if (wanted.row_weights && (wanted.of_pre_activation || wanted.activation || wanted.of_gate_up_bias))
    w = program.argument("weights", with_axis(*wanted.row_weights, 1));
  const Expression a = activate(options.activation, z, options.gate_layout);
  const Expression dz = activation_gradient(options.activation, z, options.gate_layout, w ? p * *w : p);

  if (wanted.of_pre_activation) program.store(dz, {*wanted.of_pre_activation});
  if (wanted.activation) program.store(w ? a * *w : a, {*wanted.activation});
  if (wanted.of_gate_up_bias) program.store(ops::sum(dz, -2), {*wanted.of_gate_up_bias});
  if (wanted.of_row_weights) program.store(ops::sum(p * a, -1), {*wanted.of_row_weights});
  return {program.out(), program.options(options.reduction)};
}

bool quantizes_in_epilogue(const Builder& builder, const Description& multiply) {
  const Request request = runtime::make_request(multiply.problem, multiply.options, builder.settings());
  return request.reduction != Reduction::batch_invariant && !has_empty_result(multiply.problem) &&
         builder.backend().quantizes_in_kernel(request, 0);
}

}  // namespace tilemul::layers
