// The key holds everything of an array but its address, of which it has only the low four bits.
#include "layers/call.hpp"

#include "core/checks.hpp"
#include "layers/prepare.hpp"
#include "layers/relocation.hpp"
#include "runtime/backends.hpp"
#include "runtime/indices.hpp"
#include "runtime/layer_cache.hpp"
#include "runtime/scratch.hpp"
#include "runtime/selection.hpp"

namespace tilemul::layers {
namespace {

std::size_t hash_of(const std::vector<std::int64_t>& key) {
  std::uint64_t state = 0;
  for (const std::int64_t word : key)
    state = (std::rotl(state, 23) ^ static_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15;
  return state;
}

}  // namespace

Call::Call(const char* layer, Home home, Stream stream) : layer_(layer), home_(home), stream_(stream) {
  check_device(home.device);
  runtime::check_stream(home.device, stream);
  constexpr std::size_t usual_arrays = 16;
  key_.reserve(10 * usual_arrays);
  arrays_.reserve(usual_arrays);
  bases_.reserve(usual_arrays);
  options(reinterpret_cast<std::intptr_t>(layer), home.device.kind, home.device.index);
}

void* Call::add(ArrayName subject, const View& view, bool is_written) {
  check_view(subject, view, home_);
  options(view.dtype, view.shape.size());
  key_.insert(key_.end(), view.shape.begin(), view.shape.end());
  if (is_empty(view)) return nullptr;
  const std::size_t misalignment = reinterpret_cast<std::uintptr_t>(view.data) % max_alignment_bytes;
  options(misalignment);
  key_.insert(key_.end(), view.strides.begin(), view.strides.end());
  arrays_.push_back({subject, footprint_of(view), is_written});
  bases_.push_back({.address = static_cast<const std::byte*>(view.data) - misalignment});
  return relocatable(arrays_.size(), misalignment);
}

View Call::input(ArrayName subject, const View& view) {
  return {add(subject, view, false), view.dtype, view.shape, view.strides, view.device};
}

MutableView Call::output(ArrayName subject, const MutableView& view) {
  return {add(subject, view, true), view.dtype, view.shape, view.strides, view.device};
}

std::optional<View> Call::input(ArrayName subject, const std::optional<View>& view) {
  options(view.has_value());
  return view ? std::optional(input(subject, *view)) : std::nullopt;
}

std::optional<MutableView> Call::output(ArrayName subject, const std::optional<MutableView>& view) {
  options(view.has_value());
  return view ? std::optional(output(subject, *view)) : std::nullopt;
}

Operand Call::input(ArrayName subject, const Operand& operand) {
  options(operand.index());
  if (const auto* view = std::get_if<View>(&operand)) return input(subject, *view);
  const auto part = [&](const char* member, const auto& view) {
    return input({subject.subject, member}, view);
  };
  if (const auto* scaled = std::get_if<Scaled>(&operand)) {
    options(scaled->block.rows, scaled->block.columns);
    return Scaled{part("data", scaled->data), part("scale", scaled->scale), scaled->block};
  }
  if (const auto* packed = std::get_if<Packed>(&operand)) {
    options(packed->format, packed->columns, packed->group_size, packed->is_transposed);
    return Packed{packed->format,
                  packed->columns,
                  packed->group_size,
                  part("codes", packed->codes),
                  part("scale", packed->scale),
                  part("zeros", packed->zeros),
                  part("row_scale", packed->row_scale),
                  part("order", packed->order),
                  packed->is_transposed};
  }
  const auto& sparse = std::get<Sparse>(operand);
  options(sparse.columns, sparse.block.rows, sparse.block.columns, sparse.is_transposed);
  return Sparse{sparse.columns,
                part("values", sparse.values),
                part("positions", sparse.positions),
                part("scale", sparse.scale),
                sparse.block,
                sparse.is_transposed};
}

void Call::check_overlap() const {
  for (const Array& result : arrays_) {
    if (!result.is_written) continue;
    check_distinct(result.subject, result.footprint);
    for (const Array& other : arrays_) {
      if (&other != &result) check_apart(result.subject, result.footprint, other.subject, other.footprint);
    }
  }
}

Reduction Call::reduction_for(DType input, std::optional<Reduction> given) const {
  return given ? *given : runtime::default_reduction(*current_settings(home_.device.kind), input);
}

void Call::run(const std::function<void(Builder&)>& build) const {
  check_overlap();
  const Device device = home_.device;
  if (DryRun* const dry = DryRun::of_this_thread()) {
    if (device.kind != DeviceKind::cuda) return;
    dry->keys.insert(dry->keys.end(), key_.begin(), key_.end());
    if (!dry->builds) return;
    Builder builder(layer_, device, dry->settings, {});
    builder.wait_for_kernels();
    return build(builder);
  }
  const std::shared_ptr<const Settings> settings = current_settings(device.kind);
  const auto matches = [&](const runtime::LayerEntry& entry) {
    return entry.key == key_ && (entry.settings == settings || *entry.settings == *settings);
  };
  const std::size_t hash = hash_of(key_);
  std::shared_ptr<const Steps> steps = runtime::layer_cache().find(hash, matches).value_or(nullptr);
  if (!steps) {
    Builder builder(layer_, device, *settings, stream_);
    if (runtime::is_dry_run()) builder.wait_for_kernels();  // A provisional plan may need another workspace.
    build(builder);
    steps = std::make_shared<const Steps>(builder.finish());
    if (!builder.is_provisional()) runtime::layer_cache().insert(hash, matches, {steps, key_, settings});
  }
  Backend& backend = runtime::backend_for(device.kind);
  runtime::raise_reported_error(backend, device);
  runtime::run_with_scratch(backend, device, *steps, {bases_.data()}, stream_);
}

}  // namespace tilemul::layers
