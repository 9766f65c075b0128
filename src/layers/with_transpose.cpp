// One pass over tiles where that suits, and otherwise quantize()'s own kernels, which take any layout well.
#include "layers/with_transpose.hpp"

#include "formats/call.hpp"
#include "layers/call.hpp"
#include "layers/checks.hpp"
#include "layers/routing_steps.hpp"
#include "routing/tiles.hpp"

namespace tilemul::layers {
namespace {

constexpr Block line{1, routing::tile_side};
constexpr Block square{routing::tile_side, routing::tile_side};

QuantizedArrays output(Call& call, const char* subject, const QuantizedArrays& given) {
  call.options(given.block.rows, given.block.columns);
  return {given.block, call.output({subject, "data"}, given.data),
          call.output({subject, "scale"}, given.scale)};
}

void check(const char* subject, const QuantizedArrays& out, const Axes& shape) {
  formats::require_shape({subject, "data"}, out.data.shape, shape);
  require_dtype({subject, "data"}, out.data.dtype, {routing::tile_element});
  formats::require_shape({subject, "scale"}, out.scale.shape, scale_array(shape, {.block = out.block}).shape);
  require_dtype({subject, "scale"}, out.scale.dtype, {DType::float32});
}

bool try_one_pass(Builder& builder, const View& x, const QuantizedArrays& straight,
                  const QuantizedArrays& transposed) {
  constexpr std::int64_t run = 8;
  constexpr std::int64_t most_extent = std::int64_t{1} << 22;  // Keeps the count of tiles within 31 bits.
  const auto suits = [](std::int64_t extent) { return extent % run == 0 && extent <= most_extent; };
  const bool is_mixed = straight.block == line && transposed.block == square;
  const bool is_uniform =
      straight.block == transposed.block && (straight.block == line || straight.block == square);
  if (!is_uniform && !(is_mixed && builder.device().kind != DeviceKind::xpu)) return false;
  if (x.strides[1] != 1 || x.strides[0] % run != 0 || !suits(x.shape[0]) || !suits(x.shape[1])) return false;
  const auto rows = static_cast<std::int32_t>(x.shape[0]);
  return try_pass(builder, routing::Pass::quantize_tiles,
                  routing::Params{.token_count = rows,
                                  .columns = static_cast<std::int32_t>(x.shape[1]),
                                  .tiles = {.row_blocks = routing::tiles_along(rows),
                                            .scales_lines = straight.block == line,
                                            .transposed_has_one_scale = is_mixed},
                                  .tokens = routing_array(x),
                                  .quantized = routing_array(straight.data),
                                  .scales = routing_array(straight.scale),
                                  .transposed = routing_array(transposed.data),
                                  .transposed_scales = routing_array(transposed.scale)});
}

}  // namespace

void quantize_with_transpose(const View& x, const QuantizedArrays& straight,
                             const QuantizedArrays& transposed, Stream stream) {
  Call call("quantize_with_transpose", {x.device, "x"}, stream);
  const View matrix = call.input("x", x);
  const QuantizedArrays first = output(call, "straight", straight);
  const QuantizedArrays second = output(call, "transposed", transposed);
  call.run([&](Builder& builder) {
    require_axes("x", matrix.shape, 2, "[rows, columns]");
    require_dtype("x", matrix.dtype, floats);
    check("straight", first, matrix.shape);
    check("transposed", second, swap_last_two(matrix.shape));
    if (is_empty(matrix)) {
      // A block that spans an empty axis still has a scale.
      for (const MutableView& scale : {first.scale, second.scale})
        builder.fill(scale, std::bit_cast<std::uint32_t>(1.0F));
    } else if (!try_one_pass(builder, matrix, first, second) &&
               !try_one_pass(builder, matrix.transposed(), second, first)) {
      builder.quantize(matrix, first.block, first.data, first.scale);
      builder.quantize(matrix.transposed(), second.block, second.data, second.scale);
    }
  });
}

}  // namespace tilemul::layers
