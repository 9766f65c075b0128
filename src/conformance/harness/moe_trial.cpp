// A feed-forward layer is judged as one expert that takes every token once, with a weight of 1.
#include "conformance/harness/moe_trial.hpp"

#include "conformance/harness/rng.hpp"
#include "core/text.hpp"
#include "reference/expand.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::conformance {
namespace {

std::vector<double> draw_ids(const MoeCase& spec) {
  Rng rng(1);
  std::vector<double> ids(static_cast<std::size_t>(spec.tokens * spec.top_k), -1);
  for (double& id : ids) {
    const std::int64_t drawn = std::max(rng.below(spec.experts), rng.below(spec.experts));
    if (spec.ids == Ids::last_expert) id = static_cast<double>(spec.experts - 1);
    if (spec.ids == Ids::uneven && !rng.one_in(10)) id = static_cast<double>(drawn == 1 ? 0 : drawn);
  }
  return ids;
}

MlpOptions for_mlp(const MoeOptions& options) {
  return {options.activation, options.gate_layout,    options.gate_up_bias,
          options.down_bias,  options.quantize_input, options.reduction};
}

// What weights [E, N, K] stand for under fp8_training.
std::vector<double> rounded_to_fp8(const reference::Matrix& weights) {
  const Quantization blocks{.block = {128, 128}};
  reference::HostArray data(DType::float8_e4m3fn, weights.shape);
  reference::HostArray scale(DType::float32, scale_array(weights.shape, blocks).shape);
  const reference::HostArray dense(DType::float32, weights.shape, weights.values);
  return reference::expand(quantize(dense.view(), blocks, data.mutable_view(), scale.mutable_view())).values;
}

}  // namespace

MoeTrial::MoeTrial(Target target, const MoeCase& spec)
    : LayerTrial(std::move(target), spec.name, spec.storage, spec.max_sms),
      spec_(spec),
      reference_{static_cast<std::size_t>(spec.top_k),
                 static_cast<std::size_t>(spec.columns),
                 static_cast<std::size_t>(spec.width),
                 spec.dtype,
                 spec.activation,
                 spec.gate_layout,
                 {},
                 draw_ids(spec),
                 {},
                 {},
                 {},
                 spec.fp8_training},
      options_{.activation = spec.activation,
               .gate_layout = spec.gate_layout,
               .quantize_input = spec.quantize_input,
               .reduction = spec.reduction,
               .fp8_training = spec.fp8_training} {
  const Axes choices{spec.tokens, spec.top_k};
  x_ = draw_tokens(reference_.x);
  out_gradient_ = draw_tokens(out_gradient_values_);
  ids_ = place({{spec.id_dtype, choices, reference_.ids}, choices, spec.storage});
  reference::Array weights =
      reference::Source(Fill::random, 0).elements(spec.other_dtype, choices, spec.storage);
  reference_.weights = reference::values_of(weights.view());
  for (std::size_t choice = 0; choice < reference_.ids.size(); ++choice) {
    if (spec.is_mlp) reference_.weights[choice] = 1;
    if (reference_.ids[choice] < 0) reference_.weights[choice] = std::nan("");
  }
  weights_ = place({{spec.other_dtype, choices, reference_.weights}, choices, spec.storage});
  const std::int64_t halves = is_gated(spec.activation) ? 2 : 1;
  gate_up_ = make_weights(halves * spec.width, spec.columns, reference_.gate_up, options_.gate_up_bias);
  down_ = make_weights(spec.columns, spec.width, reference_.down, options_.down_bias);
  if (!spec.rounds_first) return;
  options_.rounded_gate_up = round_first(std::get<View>(*gate_up_));
  options_.rounded_down = round_first(std::get<View>(*down_));
}

RoundedWeights<View> MoeTrial::round_first(const View& weights) {
  const auto add = [this](DType dtype, const Axes& shape) {
    return rounded_.emplace_back(target().device, dtype, shape, spec_.storage, Access::write).view();
  };
  const RoundedWeights<MutableView> rounded{
      add(DType::float8_e4m3fn, weights.shape), add(DType::float8_e4m3fn, swap_last_two(weights.shape)),
      add(DType::float32, scale_array(weights.shape, {.block = {128, 128}}).shape)};
  const auto shared = share_device();
  const config::Patch patch(settings());
  round_weights(weights, rounded);
  return {rounded.data, rounded.transposed, rounded.scale};
}

// Blocks of very different sizes, so that none passes with another's scale.
View MoeTrial::draw_tokens(std::vector<double>& values) {
  const Axes shape{spec_.tokens, spec_.columns};
  const View even = draw(spec_.dtype, shape, values);
  if (!spec_.fp8_training) return even;
  for (std::int64_t at = 0; at < std::ssize(values); ++at) {
    const std::int64_t column = at % spec_.columns;
    const std::int64_t exponent = (at / spec_.columns / 32 + column / 128) % 3 - (column % 7 == 0 ? 0 : 2);
    values[at] = std::ldexp(values[at], static_cast<int>(exponent));
  }
  const reference::Array uneven{{spec_.dtype, shape, values}, shape, spec_.storage};
  values = reference::values_of(uneven.view());
  return place(uneven);
}

Operand MoeTrial::make_weights(std::int64_t rows, std::int64_t columns, MoeReference::Weights& weights,
                               std::optional<View>& bias) {
  Case multiply{.m = spec_.experts,
                .n = rows,
                .k = columns,
                .dtype = spec_.dtype,
                .b_format = spec_.format,
                .b = spec_.is_transposed ? reference::row_major : reference::column_major};
  if (!spec_.is_mlp)
    multiply.groups = {{.sizes = std::vector<std::int64_t>(static_cast<std::size_t>(spec_.experts), 1)}};
  weights.roundoff = roundoff_of(spec_.format, spec_.dtype);
  if (spec_.quantize_input) weights.input_dtype = spec_.format.packed ? DType::int8 : spec_.format.dtype;
  if (spec_.quantize_input && spec_.format.packed && target().device.kind == DeviceKind::cuda) {
    weights.input_dtype = DType::float8_e4m3fn;
    weights.roundoff = 1.0 / 16;  // They may be rounded to FP8 too.
  }
  if (spec_.fp8_training) weights.input_dtype = DType::float8_e4m3fn;
  weights.bias.resize(static_cast<std::size_t>(spec_.experts * rows));
  if (spec_.has_biases) bias = draw(spec_.other_dtype, bias_shape(rows), weights.bias);
  const Operand operand = draw_weights(multiply, weights.values);
  if (spec_.fp8_training) weights.values = rounded_to_fp8({operand.shape(), weights.values});
  return operand;
}

Axes MoeTrial::bias_shape(std::int64_t columns) const {
  return spec_.is_mlp ? Axes{columns} : Axes{spec_.experts, columns};
}

DeviceArray MoeTrial::make_out(std::int64_t tokens) const {
  return {target().device, spec_.dtype, {tokens, spec_.columns}, spec_.storage, Access::write};
}

void MoeTrial::run(const MutableView& out, std::int64_t first, const std::optional<View>& ids,
                   const std::optional<MutableView>& pre_activation, Stream stream) const {
  const config::Patch patch(settings());
  const auto part = [&](const View& view) { return reference::slice(view, 0, first, out.shape[0]); };
  if (spec_.is_mlp) return mlp(part(*x_), *gate_up_, *down_, out, for_mlp(options_), pre_activation, stream);
  moe(part(*x_), *gate_up_, *down_, part(ids.value_or(*ids_)), part(*weights_), out, options_, pre_activation,
      stream);
}

double MoeTrial::check() const {
  const DeviceArray out = make_out(spec_.tokens);
  std::optional<DeviceArray> kept;
  if (spec_.wanted != 0)
    kept.emplace(target().device, spec_.dtype,
                 spec_.is_mlp ? Axes{spec_.tokens, gate_up_->shape()[0]}
                              : pre_activation_shape(gate_up_->shape(), ids_->shape),
                 spec_.storage, Access::write);
  const MoeReference::Forward expected = reference_.forward();
  const auto shared = share_device();
  run(out.view(), 0, {}, kept ? std::optional(kept->view()) : std::nullopt);
  double share = judge("out", out, expected.out);
  if (kept)
    share = std::max({share, judge("pre_activation", *kept, expected.pre_activation), check_backward(*kept)});
  check_inputs_are_unchanged();
  return share;
}

// In the stages that the headers advise, if the gradient of gate_up is wanted, and otherwise in one call.
void MoeTrial::run_backward(const View& pre_activation, const MoeGradients& wanted) const {
  const config::Patch patch(settings());
  std::deque<DeviceArray> passed_on;
  const auto make = [&](DType dtype, const Axes& shape, const reference::Storage& storage) {
    return passed_on.emplace_back(target().device, dtype, shape, storage, Access::write).view();
  };
  const auto mlp_stage = [&](const MlpSaved& saved, const MlpGradients& gradients) {
    mlp_backward(*out_gradient_, *x_, *gate_up_, *down_, saved, gradients, for_mlp(options_));
  };
  const auto stage = [&](const MoeSaved& saved, const MoeGradients& gradients) {
    moe_backward(*out_gradient_, *x_, *gate_up_, *down_, *ids_, *weights_, saved, gradients, options_);
  };
  if (!wanted.gate_up) {
    if (!spec_.is_mlp) return stage({pre_activation}, wanted);
    return mlp_stage({pre_activation}, {wanted.x, {}, wanted.down, wanted.gate_up_bias, wanted.down_bias});
  }
  const MutableView dz = make(spec_.dtype, pre_activation.shape, spec_.storage);
  MoeGradients first = wanted;
  first.gate_up.reset();
  first.pre_activation_gradient = dz;
  if (spec_.is_mlp) {
    const MutableView activation = make(spec_.dtype, {spec_.tokens, spec_.width}, spec_.storage);
    mlp_stage({pre_activation}, {{}, {}, {}, wanted.gate_up_bias, wanted.down_bias, dz, activation});
    mlp_stage({{}, dz, activation}, {wanted.x, wanted.gate_up, wanted.down});
  } else if (spec_.fp8_training) {
    const MutableView rounded =
        make(DType::uint8, rounded_gradient_shape(gate_up_->shape(), ids_->shape), {});
    first.x.reset();
    stage({pre_activation}, first);
    stage({.pre_activation_gradient = dz}, {.x = wanted.x, .rounded_gradient = rounded});
    stage({.rounded_gradient = rounded}, {.gate_up = wanted.gate_up});
  } else {
    stage({pre_activation}, first);
    stage({.pre_activation_gradient = dz}, {.gate_up = wanted.gate_up});
  }
  for (const DeviceArray& array : passed_on) {
    if (array.read().stray_bytes != 0)
      throw Violation(concat(spec_.name, ": a stage of the backward pass wrote outside an array"));
  }
}

double MoeTrial::check_backward(const DeviceArray& pre_activation) const {
  const MoeReference::Backward expected =
      reference_.backward(out_gradient_values_, reference::values_of(pre_activation.read().elements.view()));
  struct Gradient {
    const char* name;
    std::optional<MutableView>& view;
    DType dtype;
    Axes shape;
    const MoeReference::Result& expected;
    std::optional<DeviceArray> array{};
  };
  MoeGradients views;
  const Axes gate_up = gate_up_->shape();
  std::array<Gradient, 6> gradients{
      {{"dx", views.x, spec_.other_dtype, x_->shape, expected.x},
       {"d gate_up", views.gate_up, spec_.dtype, gate_up, expected.gate_up},
       {"d down", views.down, spec_.dtype, down_->shape(), expected.down},
       {"d weights", views.weights, spec_.other_dtype, ids_->shape, expected.weights},
       {"d gate_up_bias", views.gate_up_bias, DType::float32, bias_shape(gate_up[gate_up.size() - 2]),
        expected.gate_up_bias},
       {"d down_bias", views.down_bias, DType::float32, bias_shape(spec_.columns), expected.down_bias}}};
  for (std::size_t bit = 0; bit < gradients.size(); ++bit) {
    Gradient& gradient = gradients[bit];
    const bool is_transposed = spec_.is_transposed && (1 << bit & (of_gate_up | of_down)) != 0;
    if ((spec_.wanted >> bit & 1) == 0) continue;
    gradient.view = gradient.array
                        .emplace(target().device, gradient.dtype, gradient.shape,
                                 is_transposed ? reference::column_major : spec_.storage, Access::write)
                        .view();
  }
  run_backward(pre_activation.view(), views);
  double share = 0;
  for (const Gradient& gradient : gradients) {
    if (gradient.array) share = std::max(share, judge(gradient.name, *gradient.array, gradient.expected));
  }
  return share;
}

}  // namespace tilemul::conformance
