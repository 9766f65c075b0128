// One Params holds the sort's arrays, and each later pass adds its own to a copy.
#include "layers/routing_steps.hpp"

#include "core/describe_view.hpp"

namespace tilemul::layers {
namespace {

using routing::Pass;

[[noreturn]] void refuse(Device device) {
  fail(ErrorCode::unsupported, "the arrays are on ", name(device),
       ", but route() and moe() need the cpu, an Intel GPU, or an NVIDIA GPU of compute capability 8.0 or "
       "later; move them, or build the layer from grouped_linear()");
}

}  // namespace

routing::Array routing_array(const View& view) {
  Layout layout;
  const void* const data = describe_view("a buffer", view, {view.device, ""}, {.batch_axes = 1}, layout);
  return {const_cast<void*>(data), layout.row_stride, layout.column_stride, view.dtype,
          layout.batch_strides[0]};
}

bool try_pass(Builder& builder, Pass pass, const routing::Params& params) {
  const routing::Job job{{builder.device(), pass, params}};
  Step step = builder.backend().route(job, builder.settings());
  if (!step) return false;
  builder.add(std::move(step), job.addresses());
  return true;
}

void add_pass(Builder& builder, Pass pass, const routing::Params& params) {
  if (!try_pass(builder, pass, params)) refuse(builder.device());
}

SortedChoices::SortedChoices(Builder& builder, std::int64_t tokens, std::int64_t top_k, std::int64_t experts,
                             std::optional<DType> narrow)
    : builder_(builder),
      offsets_(builder.buffer(DType::int32, {experts})),
      rows_(builder.buffer(DType::int32, {tokens * top_k})),
      params_{.top_k = static_cast<std::int32_t>(top_k), .experts = static_cast<std::int32_t>(experts)} {
  static_assert(sizeof(routing::Choice) == sizeof(std::int64_t));
  params_.choices = routing_array(builder.buffer(DType::int64, {tokens * top_k}));
  params_.offsets = routing_array(offsets_);
  params_.rows = routing_array(rows_);
  params_.histograms = routing_array(builder.buffer(DType::int32, {routing::most_histograms, experts}));
  if (!narrow) return;
  params_.row_weights = routing_array(row_weights_.emplace(builder.buffer(DType::float32, {tokens * top_k})));
  params_.narrow_weights = routing_array(narrow_weights_.emplace(builder.buffer(*narrow, {tokens * top_k})));
}

void SortedChoices::select(const View& ids, const View& weights, std::int64_t first_token) {
  params_.token_count = static_cast<std::int32_t>(ids.shape[0]);
  params_.first_token = first_token;
  params_.ids = routing_array(ids);
  params_.weights = routing_array(weights);
}

void SortedChoices::make_room_for_strips(std::span<const NestedMultiply> multiplies) {
  for (std::size_t index = 0; index < routing::strip_tables; ++index) {
    routing::Strips& strips = std::span(params_.strips)[index] = {};
    if (index >= multiplies.size() || !multiplies[index].strip_format()) continue;
    const StripFormat& format = multiplies[index].strip_format().value();
    strips = {routing_array(builder_.buffer(DType::uint8, {static_cast<std::int64_t>(format.bytes)})),
              format.strip_length, format.raster_width};
  }
}

void SortedChoices::sort(std::span<const NestedMultiply> multiplies) {
  make_room_for_strips(multiplies);
  add_pass(builder_, Pass::sort, params_);
}

void SortedChoices::sort(std::span<const NestedMultiply> multiplies, const View& tokens,
                         const QuantizedInput& quantized) {
  static_assert(QuantizedInput::run == Block{1, routing::scale_columns});
  make_room_for_strips(multiplies);
  routing::Params params = over(tokens);
  params.quantized = routing_array(quantized.data);
  params.scales = routing_array(quantized.scale);
  if (try_pass(builder_, Pass::sort_and_quantize, params)) return;
  builder_.quantize(tokens, QuantizedInput::run, quantized.data, quantized.scale);
  add_pass(builder_, Pass::sort, params_);
}

routing::Params SortedChoices::over(const View& tokens) const {
  routing::Params params = params_;
  params.tokens = routing_array(tokens);
  params.columns = static_cast<std::int32_t>(tokens.shape[1]);
  return params;
}

void SortedChoices::gather(const View& tokens, const MutableView& sorted) const {
  routing::Params params = over(tokens);
  params.sorted = routing_array(sorted);
  add_pass(builder_, Pass::gather, params);
}

void SortedChoices::combine(const View& sorted, const MutableView& tokens, bool is_weighted) const {
  routing::Params params = over(tokens);
  params.sorted = routing_array(sorted);
  params.is_weighted = is_weighted;
  add_pass(builder_, Pass::combine, params);
}

void SortedChoices::add_weights_gradient(const View& of_rows, const View& out_gradient,
                                         const std::optional<View>& bias, const MutableView& gradient) const {
  routing::Params params = over(out_gradient);
  params.row_weights = routing_array(of_rows);
  if (bias) params.bias = routing_array(*bias);
  params.weights = routing_array(gradient);
  add_pass(builder_, Pass::weights_gradient, params);
}

}  // namespace tilemul::layers
