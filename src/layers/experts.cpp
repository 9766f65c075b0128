// The checks of the routing. Those of the weights are a feed-forward layer's.
#include "layers/experts.hpp"

#include "formats/call.hpp"
#include "layers/routing_steps.hpp"
#include "runtime/indices.hpp"

namespace tilemul {
namespace layers {
namespace {

// Rows are counted in 32 bits, with room to round them up.
constexpr std::int64_t max_choices = std::int64_t{1} << 30;

}  // namespace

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
    : FeedForward(call, given_x, given_gate_up, given_down,
                  {given_options.activation, given_options.gate_layout, given_options.gate_up_bias,
                   given_options.down_bias, given_options.quantize_input, given_options.reduction}),
      ids(call.input("ids", given_ids)),
      weights(call.input("weights", given_weights)) {}

void Experts::check(Builder& builder) const {
  check_routing_device(builder.device());
  FeedForward::check(true);
  check_expert_count("gate_up", gate_up.shape(), count());
  check_choices(ids, weights, x.shape[0]);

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
