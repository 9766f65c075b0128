// The cross-entropy loss in three multiplies. The loss's own gradient is one number, so the others can be
// made while a chunk's logits are at hand, and be scaled later. For each chunk:
//
//   1. A multiply stores the logits. Its epilogue also gives their logsumexp and the label's logit.
//   2. One pass turns the logits into their gradient, in place.
//   3. Two multiplies take that to x and to w.
#include "formats/call.hpp"
#include "layers/classifier.hpp"
#include "layers/routing_steps.hpp"

namespace tilemul {
namespace layers {
namespace {

using loss::Pass;

void add_steps(Builder& builder, const Classifier& layer, const MutableView& mean,
               const LossGradients& wanted, std::int64_t most_tokens) {
  const MutableView totals = builder.buffer(DType::float32, {loss::total_count});
  const MutableView logsumexp = builder.buffer(DType::float32, {most_tokens});
  const MutableView of_labels = builder.buffer(DType::float32, {most_tokens});
  const MutableView gradient = layer.logit_buffer(builder, wants_any(wanted) ? most_tokens : 0);
  // A logit's absolute error is its probability's relative error, and float16 has three bits more.
  MutableView logits = gradient;
  if (logits.dtype == DType::bfloat16) logits.dtype = DType::float16;
  const auto params_of = [&](Chunk chunk, const MutableView& out) {
    loss::Params params = layer.params(chunk);
    // Most probabilities would be subnormal in float16.
    params.boost = gradient.dtype == DType::float16 ? 0x1p15F : 1;
    params.values = routing_array(of_labels);
    params.logsumexp = routing_array(logsumexp);
    params.totals = routing_array(totals);
    params.out = routing_array(out);
    return params;
  };

  add_pass(builder, Pass::count, params_of({0, layer.tokens()}, mean));
  for (const Chunk chunk : layer.chunks(most_tokens)) {
    layer.add_logits(builder, chunk,
                     {chunk.in(logsumexp), chunk.in(of_labels),
                      wants_any(wanted) ? std::optional(chunk.in(logits)) : std::nullopt});
    add_pass(builder, Pass::add_losses, params_of(chunk, mean));
    if (!wants_any(wanted)) continue;
    loss::Params params = params_of(chunk, gradient);
    params.matrix = routing_array(logits);
    add_pass(builder, Pass::softmax_gradient, params);
    layer.add_gradients(builder, chunk, chunk.in(gradient), View(slice(totals, 0, loss::gradient_factor, 1)),
                        wanted);
  }
}

void build(Builder& builder, const Classifier& layer, const MutableView& mean, const LossGradients& wanted) {
  layer.check(builder, wanted);
  require_float32("loss", mean, {});
  if (layer.tokens() == 0) {
    builder.fill(with_axis(with_axis(mean, 0), 0), formats::nan_bits(DType::float32));
    return clear(builder, wanted);
  }
  layer.build_in_chunks(builder, wants_any(wanted), [&](Builder& target, std::int64_t most_tokens) {
    add_steps(target, layer, mean, wanted, most_tokens);
  });
}

void build_scaling(Builder& builder, const View& factor, const View& gradient, const MutableView& out) {
  require_float32("loss_gradient", factor, {});
  const int axes = gradient.shape.size();
  if (axes != 1) require_axes("gradient", gradient.shape, 2, "or 1 for a bias");
  require_dtype("gradient", gradient.dtype, {DType::float32});
  require_floats("out", out, gradient.shape);
  if (is_empty(out)) return;
  add_pass(builder, Pass::scale,
           {.rows = axes == 2 ? out.shape[0] : 1,
            .columns = out.shape[axes - 1],
            .values = routing_array(factor),
            .matrix = routing_array(gradient),
            .out = routing_array(out)});
}

}  // namespace
}  // namespace layers

void linear_cross_entropy(const View& x, const Operand& w, const View& labels, const MutableView& loss,
                          const LossGradients& gradients, const LossOptions& options, Stream stream) {
  layers::Call call("linear_cross_entropy", {x.device, "x"}, stream);
  const layers::Classifier layer(call, x, w, labels, options);
  const MutableView mean = call.output("loss", loss);
  const LossGradients wanted = layers::own_gradients(call, gradients);
  call.run([&](layers::Builder& builder) { layers::build(builder, layer, mean, wanted); });
}

void linear_cross_entropy_backward(const View& loss_gradient, const View& gradient, const MutableView& out,
                                   Stream stream) {
  layers::Call call("linear_cross_entropy_backward", {gradient.device, "gradient"}, stream);
  const View factor = call.input("loss_gradient", loss_gradient);
  const View own_gradient = call.input("gradient", gradient);
  const MutableView own_out = call.output("out", out);
  call.run([&](layers::Builder& builder) { layers::build_scaling(builder, factor, own_gradient, own_out); });
}

}  // namespace tilemul
