// route(), moe() and round_weights().
#include "tilemul/moe.hpp"

#include "core/storage.hpp"
#include "layer_call.hpp"
#include "layers/experts.hpp"
#include "module.hpp"

namespace tilemul::python {
namespace {

using nb::handle;

constexpr const char* route_doc = R"(Choose top_k experts for each token, best first. Return (ids, weights).

logits is [T, E]. ids is int32 and weights is float32, and both are [T, top_k]. Ties go to the lower index.
The defaults are Mixtral's, Qwen3's and gpt-oss's.

scoring: "softmax" or "sigmoid".
normalize: divides a token's weights by their sum.
bias: [E], added to the scores that choose, but not to the weights.
groups, top_groups: the experts form equal runs, and a token chooses only from its best top_groups of them.
group_top_k: a group's score is the sum of this many of its best biased scores: 1 or 2.
scale: multiplies the weights last.
)";

constexpr const char* moe_doc =
    R"(Return, for each token t, the sum over j of weights[t, j] times expert ids[t, j] of x[t].

Expert e is activation(x @ gate_up[e].T + gate_up_bias[e]) @ down[e].T + down_bias[e]. x is [T, H], gate_up is
[E, 2I, H] and down is [E, H, I], each in any format that linear() takes. ids and weights are [T, top_k], and an
id of -1 is skipped. The result has x's shape and dtype. Nothing waits for the GPU.

activation: as for linear(). If it is not gated, gate_up is [E, I, H].
gate_layout: "halves" (the default) or "interleaved".
gate_up_bias, down_bias: [E, 2I] and [E, H].
quantize_input: rounds the input of both multiplies to 8 bits, for FP8 or int8 weights, and where that is
    faster for int4 and mxfp4, or on an NVIDIA GPU any 4-bit format.
reduction: under "batch_invariant", a token's bits do not depend on the other tokens.
fp8_training: multiplies dense weights in FP8, in both passes.
rounded_gate_up, rounded_down: under fp8_training, what round_weights() made of each. Without them, each pass
    rounds the weights for itself.
)";

constexpr const char* round_weights_doc =
    R"(Round dense weights [E, N, K] as moe() does under fp8_training. Return (data, transposed, scale).

Pass the result to moe() until the weights change, and then make it again.
)";

nb::object run_route(handle logits, handle top_k, handle scoring, handle normalize, handle bias,
                     handle groups, handle top_groups, handle group_top_k, handle scale) {
  LayerCall call({"logits", logits});
  const View scores = call.borrow({"logits", logits});
  const RouteOptions options{.scoring = parse_scoring(to_text({"scoring", scoring})),
                             .normalize = to_flag({"normalize", normalize}),
                             .bias = call.borrow_unless_none({"bias", bias}),
                             .groups = to_integer({"groups", groups}),
                             .top_groups = to_integer({"top_groups", top_groups}),
                             .group_top_k = to_integer({"group_top_k", group_top_k}),
                             .scale = to_number({"scale", scale})};
  layers::require_axes("logits", scores.shape, 2, "[tokens, experts]");
  const Axes shape{scores.shape[0], to_integer({"top_k", top_k})};
  if (shape[1] < 0 || shape[1] > scores.shape[1]) {
    fail(ErrorCode::invalid_argument, "top_k is ", shape[1], ", but must be from 0 to the ", scores.shape[1],
         " experts of logits");
  }
  const MutableView ids = call.result(scores.device, shape, DType::int32);
  const MutableView weights = call.result(scores.device, shape, DType::float32);
  return call.run(scores, {}, [=](Stream stream, const Placement& at) {
    route(at.by_token(scores), at.by_token(ids), at.by_token(weights), at(options), stream);
  });
}

nb::object run_round_weights(handle w) {
  LayerCall call({"w", w});
  const View dense = call.borrow({"w", w});
  layers::require_axes("w", dense.shape, 3, "[experts, rows, columns]");
  const RoundedWeights<MutableView> out{
      call.result(dense.device, dense.shape, DType::float8_e4m3fn),
      call.result(dense.device, swap_last_two(dense.shape), DType::float8_e4m3fn),
      call.result(dense.device, blocks_of(dense.shape, {128, 128}), DType::float32)};
  return call.run(dense.device,
                  [=](Stream stream, const Placement& at) { round_weights(at(dense), at(out), stream); });
}

std::optional<RoundedWeights<View>> borrow_rounded(LayerCall& call, Argument rounded) {
  if (rounded.value.is_none()) return std::nullopt;
  if (!PyTuple_Check(rounded.value.ptr()) || nb::len(rounded.value) != 3)
    refuse_type(rounded, "the three arrays that round_weights() returns");
  const auto part = [&](Py_ssize_t index) {
    return call.borrow({rounded.name, PyTuple_GetItem(rounded.value.ptr(), index)});
  };
  return RoundedWeights<View>{part(0), part(1), part(2)};
}

struct Moe {
  View x;
  Operand gate_up;
  Operand down;
  View ids;
  View weights;
  MoeOptions options;

  nb::object forward(LayerCall& call, const nb::dict& kept) const {
    const MutableView out = call.result(x.device, x.shape, x.dtype);
    const std::optional<MutableView> pre_activation = call.fresh(kept, "pre_activation");
    return call.run(x, kept, [=, *this](Stream stream, const Placement& at) {
      moe(at.by_token(x), at(gate_up), at(down), at.by_token(ids), at.by_token(weights), at.by_token(out),
          at(options), at(pre_activation), stream);
    });
  }

  void backward(LayerCall& call, const View& out_gradient, const nb::dict& kept,
                const nb::dict& gradients) const {
    const MoeSaved saved{call.fresh(kept, "pre_activation"), call.fresh(kept, "pre_activation_gradient"),
                         call.fresh(kept, "rounded_gradient")};
    const MoeGradients wanted{call.fresh(gradients, "x"),
                              call.fresh(gradients, "gate_up"),
                              call.fresh(gradients, "down"),
                              call.fresh(gradients, "weights"),
                              call.fresh(gradients, "gate_up_bias"),
                              call.fresh(gradients, "down_bias"),
                              call.fresh(gradients, "pre_activation_gradient"),
                              call.fresh(gradients, "rounded_gradient")};
    call.run(x.device, [=, *this](Stream stream, const Placement& at) {
      moe_backward(at(out_gradient), at(x), at(gate_up), at(down), at(ids), at(weights), at(saved),
                   at(wanted), at(options), stream);
    });
  }
};

Moe read_moe(LayerCall& call, handle x, handle gate_up, handle down, handle ids, handle weights,
             handle activation, handle gate_layout, handle gate_up_bias, handle down_bias,
             handle quantize_input, handle reduction, handle fp8_training, handle rounded_gate_up,
             handle rounded_down) {
  return {call.borrow({"x", x}),
          call.borrow_operand({"gate_up", gate_up}),
          call.borrow_operand({"down", down}),
          call.borrow({"ids", ids}),
          call.borrow({"weights", weights}),
          {.activation = to_activation(activation),
           .gate_layout = to_gate_layout(gate_layout),
           .gate_up_bias = call.borrow_unless_none({"gate_up_bias", gate_up_bias}),
           .down_bias = call.borrow_unless_none({"down_bias", down_bias}),
           .quantize_input = to_flag({"quantize_input", quantize_input}),
           .reduction = to_reduction_unless_none(reduction),
           .fp8_training = to_flag({"fp8_training", fp8_training}),
           .rounded_gate_up = borrow_rounded(call, {"rounded_gate_up", rounded_gate_up}),
           .rounded_down = borrow_rounded(call, {"rounded_down", rounded_down})}};
}

}  // namespace

void define_moe(nb::module_& module) {
  const nb::object none = nb::none();
  module.def("route", run_route, required("logits"), required("top_k"), nb::kw_only(),
             defaulted("scoring", "softmax"), defaulted("normalize", true), defaulted("bias", none),
             defaulted("groups", 1), defaulted("top_groups", 1), defaulted("group_top_k", 2),
             defaulted("scale", 1.0), route_doc);
  define_layer(module, "moe", read_moe, moe_doc, required("x"), required("gate_up"), required("down"),
               required("ids"), required("weights"), nb::kw_only(), defaulted("activation", "swiglu"),
               defaulted("gate_layout", none), defaulted("gate_up_bias", none), defaulted("down_bias", none),
               defaulted("quantize_input", false), defaulted("reduction", none),
               defaulted("fp8_training", false), defaulted("rounded_gate_up", none),
               defaulted("rounded_down", none));
  module.def("round_weights", run_round_weights, required("w"), round_weights_doc);
}

}  // namespace tilemul::python
