// Which formats go with which x is left to the multiplies.
#include "layers/experts.hpp"

#include "core/describe_operand.hpp"
#include "formats/call.hpp"
#include "layers/routing_steps.hpp"
#include "runtime/indices.hpp"

namespace tilemul {
namespace layers {
namespace {

// Rows are counted in 32 bits, with room to round them up.
constexpr std::int64_t max_choices = std::int64_t{1} << 30;

void check_weights(const Experts& experts) {
  check_operand("gate_up", experts.gate_up);
  check_operand("down", experts.down);
  const Axes gate_up = experts.gate_up.shape();
  const Axes down = experts.down.shape();
  require_axes("gate_up", gate_up, 3, "[experts, width of the pre-activation, columns of x]");
  require_axes("down", down, 3, "[experts, columns of x, width of the activation]");
  check_expert_count("gate_up", gate_up, gate_up[0]);
  const Activation activation = experts.options.activation;
  const std::int64_t halves = is_gated(activation) ? 2 : 1;
  const std::int64_t columns = experts.x.shape[1];
  if (gate_up[2] != columns || gate_up[1] % halves != 0 || columns > max_k) {
    fail(ErrorCode::invalid_argument, "gate_up has shape ", axes_text(gate_up), ", but must end in the ",
         columns, " columns of x", halves == 2 ? ", after an even number of rows for a gated activation" : "",
         "; pass weights that are stored the other way round as their transpose");
  }
  if (const Axes expected{gate_up[0], columns, gate_up[1] / halves}; down != expected) {
    fail(ErrorCode::invalid_argument, "down has shape ", axes_text(down), ", but must be ",
         axes_text(expected), " to follow a gate_up of shape ", axes_text(gate_up), " and activation '",
         name(activation), "'");
  }
}

}  // namespace

void require_axes(ArrayName subject, const Axes& shape, int axes, const char* meaning) {
  if (shape.size() == axes) return;
  fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape), ", but must have ", axes,
       " axes, ", meaning);
}

void require_floats(ArrayName subject, const View& view, const Axes& shape) {
  formats::require_shape(subject, view.shape, shape);
  require_dtype(subject, view.dtype, floats);
}

void check_expert_count(const char* subject, const Axes& shape, std::int64_t experts) {
  if (experts >= 1 && experts <= max_experts) return;
  fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape), ", and so ", experts,
       " experts, but must have from 1 to ", max_experts);
}

void check_choices(const View& ids, const View& weights, std::int64_t tokens) {
  require_axes("ids", ids.shape, 2, "[tokens, top_k]");
  formats::require_shape("ids", ids.shape, {tokens, ids.shape[1]});
  require_dtype("ids", ids.dtype, {DType::int32, DType::int64});
  require_floats("weights", weights, ids.shape);
  if (ids.shape[1] > max_choices / std::max<std::int64_t>(tokens, 1)) {
    fail(ErrorCode::invalid_argument, "ids has shape ", axes_text(ids.shape), ", but may have at most ",
         max_choices, " entries; divide the tokens");
  }
}

Experts::Experts(Call& call, const View& given_x, const Operand& given_gate_up, const Operand& given_down,
                 const View& given_ids, const View& given_weights, const MoeOptions& given_options)
    : x(call.input("x", given_x)),
      gate_up(call.input("gate_up", given_gate_up)),
      down(call.input("down", given_down)),
      ids(call.input("ids", given_ids)),
      weights(call.input("weights", given_weights)),
      options(given_options) {
  options.gate_up_bias = call.input("gate_up_bias", given_options.gate_up_bias);
  options.down_bias = call.input("down_bias", given_options.down_bias);
  call.options(options.activation, options.gate_layout, options.quantize_input, options.reduction);
}

void Experts::check(Builder& builder) const {
  check_routing_device(builder.device());
  require_axes("x", x.shape, 2, "[tokens, columns]");
  require_dtype("x", x.dtype, floats);
  const std::string_view activation = name(options.activation);
  const std::string_view layout = name(options.gate_layout);
  if (options.gate_layout != GateLayout::halves && !is_gated(options.activation)) {
    fail(ErrorCode::invalid_argument, "gate_layout is '", layout, "', but activation '", activation,
         "' is not gated; use 'swiglu', 'geglu' or 'swiglu_clamped', or leave gate_layout out");
  }
  check_weights(*this);
  check_choices(ids, weights, x.shape[0]);
  if (options.gate_up_bias)
    require_floats("gate_up_bias", *options.gate_up_bias, {count(), gate_up.shape()[1]});
  if (options.down_bias) require_floats("down_bias", *options.down_bias, {count(), x.shape[1]});

  if (!builder.checks_indices() || is_empty(ids)) return;
  builder.add(
      [&backend = builder.backend(), planned = ids, experts = count()](const Frame& frame) {
        View bound = planned;
        bound.data = frame.slots[0];
        runtime::check_expert_ids(backend, bound, experts, frame.stream);
      },
      {ids.data});
}

void Experts::check_pre_activation(const View& pre_activation) const {
  formats::require_shape("pre_activation", pre_activation.shape,
                         pre_activation_shape(gate_up.shape(), ids.shape));
  require_dtype("pre_activation", pre_activation.dtype, {x.dtype});
}

}  // namespace layers

Axes pre_activation_shape(const Axes& gate_up, const Axes& ids) {
  layers::require_axes("gate_up", gate_up, 3, "[experts, width of the pre-activation, columns of x]");
  layers::require_axes("ids", ids, 2, "[tokens, top_k]");
  std::int64_t rows = 0;
  if (__builtin_mul_overflow(ids[0], ids[1], &rows))
    fail(ErrorCode::invalid_argument, "ids has shape ", axes_text(ids), ", which no array can have");
  return {rows, gate_up[1]};
}

}  // namespace tilemul
