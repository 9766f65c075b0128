// A feed-forward layer. The forward pass is two multiplies, with the activation in the first one's epilogue.
// The backward pass is four. For pre-activation z and activation a, the first makes p = dy @ down, and its
// epilogue reads z and stores both dz = p * a'(z) and a. Then
//
//   d down = dy.T @ a        dx = dz @ gate_up        d gate_up = dz.T @ x
#include "layers/feed_forward.hpp"
#include "layers/quantized_input.hpp"

namespace tilemul {
namespace layers {
namespace {

// Every chunk reads all the weights again, so the chunks are as few as the limit allows, and equal.
std::int64_t chunk_tokens(const Builder& builder, const FeedForward& layer) {
  constexpr std::int64_t most_bytes = std::int64_t{1} << 30;
  const std::int64_t quantized_bytes = layer.rounds_inputs(builder) ? layer.x.shape[1] + layer.width() : 0;
  const std::int64_t row_bytes = layer.width() * size_bytes(layer.x.dtype) + quantized_bytes;
  const std::int64_t tokens = layer.x.shape[0];
  return divide_up(tokens, divide_up(tokens, std::max<std::int64_t>(most_bytes / (row_bytes + 1), 1)));
}

class Forward {
 public:
  Forward(Builder& builder, const FeedForward& layer, std::int64_t tokens)
      : builder_(builder), layer_(layer), most_tokens_(tokens) {
    if (!layer.rounds_inputs(builder)) return;
    quantized_.emplace(Quantized{{builder, "gate_up", layer.gate_up, tokens, layer.x.shape[1]},
                                 {builder, "down", layer.down, tokens, layer.width()}});
  }

  void add_chunk(const View& x, const MutableView& out, const std::optional<MutableView>& pre_activation) {
    const Operand activated = quantized_ ? Operand(add_quantized(x, pre_activation))
                                         : Operand(add_first(x, x.shape[0], pre_activation));
    builder_.linear("down", activated, layer_.down, out,
                    {.bias = layer_.options.down_bias, .reduction = layer_.options.reduction});
  }

 private:
  struct Quantized {
    QuantizedInput x;
    QuantizedInput activation;
  };

  View add_first(const Operand& x, std::int64_t tokens, const std::optional<MutableView>& pre_activation) {
    if (!activation_) activation_ = builder_.buffer(layer_.x.dtype, {most_tokens_, layer_.width()});
    const MutableView activation = slice(*activation_, 0, 0, tokens);
    builder_.linear("gate_up", x, layer_.gate_up, activation,
                    layer_.first_options({activation}, pre_activation));
    return activation;
  }

  Scaled add_quantized(const View& tokens, const std::optional<MutableView>& pre_activation) {
    const QuantizedInput x = quantized_.value().x.first_rows(tokens.shape[0]);
    const QuantizedInput rounded = quantized_.value().activation.first_rows(tokens.shape[0]);
    builder_.quantize(tokens, x.block, x.data, x.scale);
    const Options fused = layer_.first_options({rounded.data, rounded.scale}, pre_activation);
    if (rounded.block == QuantizedInput::run &&
        quantizes_in_epilogue(builder_,
                              describe(x.operand(), layer_.gate_up.transposed(), rounded.data, fused))) {
      builder_.linear("gate_up", x.operand(), layer_.gate_up, rounded.data, fused);
    } else {
      builder_.quantize(add_first(x.operand(), tokens.shape[0], pre_activation), rounded.block, rounded.data,
                        rounded.scale);
    }
    return rounded.operand();
  }

  Builder& builder_;
  const FeedForward& layer_;
  std::int64_t most_tokens_;
  std::optional<MutableView> activation_;
  std::optional<Quantized> quantized_;
};

void build_forward(Builder& builder, FeedForward layer, const MutableView& out,
                   const std::optional<MutableView>& pre_activation) {
  layer.check(false);
  require_floats("out", out, layer.x.shape);
  const std::int64_t tokens = layer.x.shape[0];
  require_form("pre_activation", pre_activation, {tokens, layer.first_width()}, layer.x.dtype);
  if (tokens == 0) return;

  layer.requantize_weights(builder, tokens);
  const std::int64_t chunk = chunk_tokens(builder, layer);
  Forward forward(builder, layer, chunk);
  for (std::int64_t first = 0; first < tokens; first += chunk) {
    const auto part = [&](const auto& view) {
      return slice(view, 0, first, std::min(chunk, tokens - first));
    };
    forward.add_chunk(part(layer.x), part(out),
                      pre_activation ? std::optional(part(*pre_activation)) : std::nullopt);
  }
}

void check_stage(const FeedForward& layer, const MlpSaved& saved, const MlpGradients& wanted) {
  const Axes wide{layer.x.shape[0], layer.first_width()};
  const Axes narrow{layer.x.shape[0], layer.width()};
  const DType dtype = layer.x.dtype;
  require_form("saved.pre_activation", saved.pre_activation, wide, dtype);
  require_form("saved.pre_activation_gradient", saved.pre_activation_gradient, wide, dtype);
  require_form("saved.activation", saved.activation, narrow, dtype);
  require_form("gradients.pre_activation_gradient", wanted.pre_activation_gradient, wide, dtype);
  require_form("gradients.activation", wanted.activation, narrow, dtype);
  if (saved.pre_activation) {
    if (!saved.pre_activation_gradient && !saved.activation) return;
    fail(ErrorCode::invalid_argument,
         "saved has both the pre_activation and an array that is made from it; leave one of them out");
  }
  const bool has_gradient = saved.pre_activation_gradient.has_value();
  require_source("x", wanted.x, has_gradient, "pre_activation or pre_activation_gradient");
  require_source("gate_up", wanted.gate_up, has_gradient, "pre_activation or pre_activation_gradient");
  require_source("down", wanted.down, saved.activation.has_value(), "pre_activation or activation");
  require_source("gate_up_bias", wanted.gate_up_bias, false, "pre_activation");
  require_source("pre_activation_gradient", wanted.pre_activation_gradient, false, "pre_activation");
  require_source("activation", wanted.activation, false, "pre_activation");
}

// Returns what the other multiplies read.
MlpSaved add_through_down(Builder& builder, const FeedForward& layer, const View& out_gradient,
                          const View& pre_activation, const MlpGradients& wanted) {
  ThroughDown stored{wanted.pre_activation_gradient, wanted.activation, wanted.gate_up_bias};
  if (!stored.of_pre_activation && (wanted.x || wanted.gate_up))
    stored.of_pre_activation = builder.buffer(layer.x.dtype, pre_activation.shape);
  if (!stored.activation && wanted.down)
    stored.activation = builder.buffer(layer.x.dtype, {layer.x.shape[0], layer.width()});
  if (stored.of_pre_activation || stored.activation || stored.of_gate_up_bias) {
    const Stores stores = layer.through_down(pre_activation, stored);
    builder.matmul("down", out_gradient, layer.down, stores.out, stores.options);
  }
  return {.pre_activation_gradient = stored.of_pre_activation, .activation = stored.activation};
}

void build_backward(Builder& builder, const FeedForward& layer, const View& out_gradient,
                    const MlpSaved& saved, const MlpGradients& wanted) {
  layer.check(false);
  layer.check_gradients(out_gradient, wanted);
  check_stage(layer, saved, wanted);

  const MlpSaved made = saved.pre_activation
                            ? add_through_down(builder, layer, out_gradient, *saved.pre_activation, wanted)
                            : saved;
  const Options options{.reduction = layer.options.reduction};
  if (wanted.down)
    builder.matmul("the activation", out_gradient.transposed(), made.activation.value(), *wanted.down,
                   options);
  if (wanted.down_bias) builder.sum_rows(out_gradient, *wanted.down_bias, options);
  if (wanted.x)
    builder.matmul("gate_up", made.pre_activation_gradient.value(), layer.gate_up, *wanted.x, options);
  if (wanted.gate_up)
    builder.matmul("x", made.pre_activation_gradient.value().transposed(), layer.x, *wanted.gate_up, options);
}

}  // namespace
}  // namespace layers

void mlp(const View& x, const Operand& gate_up, const Operand& down, const MutableView& out,
         const MlpOptions& options, const std::optional<MutableView>& pre_activation, Stream stream) {
  layers::Call call("mlp", {x.device, "x"}, stream);
  const layers::FeedForward layer(call, x, gate_up, down, options);
  const MutableView own_out = call.output("out", out);
  const std::optional<MutableView> kept = call.output("pre_activation", pre_activation);
  call.run([&](layers::Builder& builder) { layers::build_forward(builder, layer, own_out, kept); });
}

void mlp_backward(const View& out_gradient, const View& x, const Operand& gate_up, const Operand& down,
                  const MlpSaved& saved, const MlpGradients& gradients, const MlpOptions& options,
                  Stream stream) {
  layers::Call call("mlp_backward", {x.device, "x"}, stream);
  const layers::FeedForward layer(call, x, gate_up, down, options);
  const View own_gradient = call.input("out_gradient", out_gradient);
  const MlpSaved kept{call.input("saved.pre_activation", saved.pre_activation),
                      call.input("saved.pre_activation_gradient", saved.pre_activation_gradient),
                      call.input("saved.activation", saved.activation)};
  const MlpGradients wanted{
      call.output("gradients.x", gradients.x),
      call.output("gradients.gate_up", gradients.gate_up),
      call.output("gradients.down", gradients.down),
      call.output("gradients.gate_up_bias", gradients.gate_up_bias),
      call.output("gradients.down_bias", gradients.down_bias),
      call.output("gradients.pre_activation_gradient", gradients.pre_activation_gradient),
      call.output("gradients.activation", gradients.activation)};
  call.run(
      [&](layers::Builder& builder) { layers::build_backward(builder, layer, own_gradient, kept, wanted); });
}

}  // namespace tilemul
