// The multiply checks the shapes, the bias and the result, as linear() would.
#include "layers/eight_bit_linear.hpp"

#include "core/describe_operand.hpp"
#include "layers/call.hpp"
#include "layers/checks.hpp"
#include "layers/quantized_input.hpp"
#include "layers/requantized_weights.hpp"

namespace tilemul::layers {
namespace {

Block block_for(const Operand& w) {
  if (const auto* scaled = std::get_if<Scaled>(&w)) return {1, scaled->block.columns};
  const std::int64_t group_size = std::get<Packed>(w).group_size;
  return group_size != whole_axis && group_size < QuantizedInput::run.columns ? Block{1, group_size}
                                                                              : input_block(w);
}

}  // namespace

void eight_bit_linear(const View& x, const Operand& w, const std::optional<View>& bias,
                      const MutableView& out, std::optional<Reduction> given_reduction, Stream stream) {
  Call call("a linear layer", {x.device, "x"}, stream);
  const View own_x = call.input("x", x);
  const Operand own_w = call.input("w", w);
  const std::optional<View> own_bias = call.input("bias", bias);
  const MutableView own_out = call.output("out", out);
  const Reduction reduction = call.reduction_for(x.dtype, given_reduction);
  call.options(reduction);
  call.run([&](Builder& builder) {
    require_floats("x", x, x.shape);
    check_operand("w", w);
    const Operand weights =
        requantizing_pays(builder, {w}, x.shape[0], reduction) ? Operand(requantized(builder, own_w)) : own_w;
    if (!rounding_pays(builder, weights, x.shape[0], reduction))
      return builder.linear("w", own_x, weights, own_out,
                            {.bias = own_bias, .reduction = reduction, .tf32 = true});
    const auto* scaled = std::get_if<Scaled>(&weights);
    const Block block = block_for(weights);
    const MutableView data =
        builder.buffer(scaled != nullptr ? scaled->data.dtype : input_dtype("w", w), x.shape);
    const MutableView scale = scale_buffer(builder, x.shape, block);
    builder.quantize(own_x, block, data, scale);
    builder.linear("w", Scaled{data, scale, block}, weights, own_out,
                   {.bias = own_bias, .reduction = reduction});
  });
}

}  // namespace tilemul::layers
