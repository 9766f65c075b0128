// A square block has the same scale in both orientations, so one pass over the weights serves both.
#include "layers/rounded_weights.hpp"

#include "core/storage.hpp"
#include "formats/call.hpp"
#include "layers/checks.hpp"
#include "layers/routing_steps.hpp"
#include "routing/tiles.hpp"

namespace tilemul {
namespace layers {
namespace {

constexpr Block square{routing::tile_side, routing::tile_side};

void add_rounding(Builder& builder, const View& weights, const std::optional<MutableView>& data,
                  const std::optional<MutableView>& transposed, const MutableView& scale) {
  if (is_empty(weights)) return;
  // The pass reads along rows.
  if (weights.strides[1] == 1 && weights.strides[2] != 1)
    return add_rounding(builder, weights.transposed(), transposed, data, scale.transposed());
  constexpr std::int64_t most = std::int64_t{1} << 30;
  if (std::max(weights.shape[1], weights.shape[2]) > most ||
      scale.shape[0] > most / (scale.shape[1] * scale.shape[2])) {
    fail(ErrorCode::invalid_argument, "weights of shape ", axes_text(weights.shape),
         " are too large to round: they may have at most ", most, " rows, columns or blocks; divide them");
  }
  add_pass(builder, routing::Pass::quantize_tiles,
           routing::Params{.token_count = static_cast<std::int32_t>(weights.shape[1]),
                           .columns = static_cast<std::int32_t>(weights.shape[2]),
                           .tiles = {.matrices = static_cast<std::int32_t>(scale.shape[0]),
                                     .row_blocks = static_cast<std::int32_t>(scale.shape[1])},
                           .tokens = routing_array(weights),
                           .quantized = data ? routing_array(*data) : routing::Array{},
                           .scales = data ? routing_array(scale) : routing::Array{},
                           .transposed = transposed ? routing_array(*transposed) : routing::Array{},
                           .transposed_scales = data ? routing::Array{} : routing_array(scale.transposed())});
}

}  // namespace

GivenRounding rounding_input(Call& call, const char* subject, const GivenRounding& rounded) {
  call.options(rounded.has_value());
  if (!rounded) return std::nullopt;
  return RoundedWeights<View>{call.input({subject, "data"}, rounded->data),
                              call.input({subject, "transposed"}, rounded->transposed),
                              call.input({subject, "scale"}, rounded->scale)};
}

void check_rounding(const char* subject, const RoundedWeights<View>& rounded, const Axes& shape) {
  const auto check = [subject](const char* part, const View& view, const Axes& expected, DType dtype) {
    formats::require_shape({subject, part}, view.shape, expected);
    require_dtype({subject, part}, view.dtype, {dtype});
  };
  check("data", rounded.data, shape, routing::tile_element);
  check("transposed", rounded.transposed, swap_last_two(shape), routing::tile_element);
  check("scale", rounded.scale, blocks_of(shape, square), DType::float32);
}

Scaled rounded_operand(Builder& builder, const View& weights, const GivenRounding& given,
                       Direction direction) {
  const bool is_forward = direction == Direction::forward;
  if (given) return {is_forward ? given->data : given->transposed.transposed(), given->scale, square};
  const MutableView codes =
      builder.buffer(routing::tile_element, is_forward ? weights.shape : swap_last_two(weights.shape));
  const MutableView scale = builder.buffer(DType::float32, blocks_of(weights.shape, square));
  add_rounding(builder, is_forward ? weights : weights.transposed(), codes, {},
               is_forward ? scale : scale.transposed());
  return {is_forward ? codes : codes.transposed(), scale, square};
}

}  // namespace layers

void round_weights(const View& w, const RoundedWeights<MutableView>& out, Stream stream) {
  layers::Call call("round_weights", {w.device, "w"}, stream);
  const View weights = call.input("w", w);
  const MutableView data = call.output({"out", "data"}, out.data);
  const MutableView transposed = call.output({"out", "transposed"}, out.transposed);
  const MutableView scale = call.output({"out", "scale"}, out.scale);
  call.run([&](layers::Builder& builder) {
    layers::require_axes("w", weights.shape, 3, "[experts, rows, columns]");
    require_dtype("w", weights.dtype, floats);
    layers::check_rounding("out", {data, transposed, scale}, weights.shape);
    layers::add_rounding(builder, weights, data, transposed, scale);
  });
}

}  // namespace tilemul
