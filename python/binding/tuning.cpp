// The commands have shapes and no arrays, so a layer is described by views that have no memory behind them.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/device_kinds.hpp"
#include "core/settings.hpp"
#include "core/shapes.hpp"
#include "core/text.hpp"
#include "formats/jobs.hpp"
#include "jit/disk_store.hpp"
#include "module.hpp"
#include "runtime/tuning/table.hpp"
#include "tilemul/convert.hpp"
#include "tilemul/plan.hpp"
#include "tilemul/tuning.hpp"

namespace tilemul::python {
namespace {

using namespace nb::literals;

// A multiply, and the conversions that make its operands.
struct Layer {
  Description call;
  std::vector<std::function<void()>> conversions;
};

// Operands laid out as the conversions would lay them out.
class Phantoms {
 public:
  Phantoms(Device device, DType dtype) : device_(device), dtype_(dtype) {}

  MutableView dense(const Axes& shape, DType dtype) { return {next_address(), dtype, shape, device_}; }

  // `recipe` is a tilemul._recipes.Recipe, and these are the steps of its convert().
  Operand operand(const Axes& shape, nb::handle recipe) {
    const auto text = [recipe](const char* field) { return nb::cast<std::string>(recipe.attr(field)); };
    const auto flag = [recipe](const char* field) { return nb::cast<bool>(recipe.attr(field)); };
    const auto [rows, columns] = nb::cast<std::pair<std::int64_t, std::int64_t>>(recipe.attr("block"));
    const Block block = {rows, columns};
    View elements = dense(shape, dtype_);
    if (const std::string format = text("packed"); !format.empty())
      return packed(elements, {parse_packed_format(format), columns, flag("symmetric")});
    if (flag("sparse")) elements = pruned(elements);
    std::optional<View> scale;
    if (!text("scaled").empty()) {
      const Scaled made =
          scaled(elements, block, parse_dtype(text("scaled")), parse_dtype(text("scale_dtype")));
      elements = made.data;
      scale = made.scale;
    }
    if (flag("sparse")) return compressed(elements, scale, block);
    return scale ? Operand(Scaled{elements, *scale, block}) : Operand(elements);
  }

  std::vector<std::function<void()>> conversions;

 private:
  Packed packed(const View& w, const Packing& packing) {
    const PackedArrays<ArraySpec> specs = packed_arrays(w.shape, w.dtype, packing);
    PackedArrays<MutableView> out = {place(specs.codes), place(specs.scale)};
    if (specs.zeros) out.zeros = place(*specs.zeros);
    if (specs.row_scale) out.row_scale = place(*specs.row_scale);
    conversions.emplace_back([=] { pack(w, packing, out); });
    return formats::packed_of(w, packing, out);
  }

  View pruned(const View& w) {
    const MutableView out = dense(w.shape, w.dtype);
    conversions.emplace_back([=] { prune(w, Pruning::magnitude, {.dense = out}); });
    return out;
  }

  Scaled scaled(const View& x, Block block, DType dtype, DType scale_dtype) {
    const MutableView data = dense(x.shape, dtype);
    const MutableView scale = place(scale_array(x.shape, {block}, scale_dtype));
    conversions.emplace_back([=] { quantize(x, {block}, data, scale); });
    return {data, scale, block};
  }

  Sparse compressed(const View& w, const std::optional<View>& scale, Block block) {
    const SparseArrays<ArraySpec> specs = sparse_arrays(w.shape, w.dtype);
    const SparseArrays<MutableView> out = {place(specs.values), place(specs.positions)};
    conversions.emplace_back([=] { compress(w, out); });
    return {columns_of(w.shape), out.values, out.positions, scale, block};
  }

  MutableView place(const ArraySpec& spec) { return spec.at(next_address(), device_); }

  // Further apart than any memory is large.
  void* next_address() { return reinterpret_cast<void*>(++count_ << 56); }

  Device device_;
  DType dtype_;
  std::uintptr_t count_ = 0;
};

DeviceKind parse_device_kind(std::string_view text) {
  std::array<std::string_view, device_kinds.size()> names;
  std::ranges::transform(device_kinds, names.begin(), [](DeviceKind kind) { return name(scope_of(kind)); });
  return device_kinds.at(index_of(text, names, "device"));
}

// `shape` is a tilemul.cli.shapes.Shape.
Layer describe_layer(nb::handle shape, nb::handle x_recipe, nb::handle w_recipe, const std::string& dtype,
                     const std::string& kind, int index) {
  const auto extent = [shape](const char* field) { return nb::cast<std::int64_t>(shape.attr(field)); };
  const auto text = [shape](const char* field) { return nb::cast<std::string>(shape.attr(field)); };
  const std::int64_t groups = extent("groups");
  Axes lines;
  if (groups > 0) lines.push_back(groups);
  lines.push_back(extent("n"));
  Axes w_shape = lines;
  w_shape.push_back(extent("k"));

  Phantoms phantoms({parse_device_kind(kind), index}, parse_dtype(dtype));
  const Operand a = phantoms.operand({extent("m"), extent("k")}, x_recipe);
  const Operand b = phantoms.operand(w_shape, w_recipe).transposed();
  const DType out_dtype = result_dtype(a, b);
  Options options = {.activation = parse_activation(text("activation")),
                     .gate_layout = parse_gate_layout(text("gate_layout"))};
  if (nb::cast<bool>(shape.attr("bias"))) options.bias = phantoms.dense(lines, out_dtype);
  const MutableView out =
      phantoms.dense(result_shape(a.shape(), {extent("k"), extent("n")}, options.activation), out_dtype);
  return {groups == 0 ? describe(a, b, out, options)
                      : describe(a, b, {.offsets = phantoms.dense({groups}, DType::int32)}, out, options),
          std::move(phantoms.conversions)};
}

std::string cache_folder() { return current_settings(DeviceKind::cuda)->cache_dir; }

std::string precompile(const Layer& layer, const GpuModel& model) {
  for (const auto& conversion : layer.conversions) model.precompile_conversions(conversion);
  return model.precompile(layer.call.problem);
}

std::vector<std::string> candidates_of(const Layer& layer) {
  std::vector<std::string> kernels;
  for (Candidate& each : explain(layer.call.problem).candidates) kernels.push_back(std::move(each.kernel));
  return kernels;
}

void compile(const Layer& layer, const std::string& kernel) {
  static_cast<void>(Plan(layer.call.problem, {.kernel = kernel}));
}

// Also whether any kernel would run. Without a model, for the device that is present.
std::pair<std::string, bool> explain_layer(const Layer& layer, const GpuModel* model) {
  const Problem& problem = layer.call.problem;
  const Explanation explanation = model != nullptr ? model->explain(problem) : explain(problem);
  return {to_string(explanation), !explanation.candidates.empty()};
}

std::pair<std::int64_t, std::int64_t> prune_cache(std::int64_t limit_bytes) {
  const jit::FolderUsage usage = jit::prune_folder(cache_folder(), limit_bytes);
  return {usage.entries, usage.bytes};
}

}  // namespace

void define_tuning(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<GpuModel>(module, "GpuModel")
      .def_static("find", [](const std::string& name) { return GpuModel::find(name); })
      .def_static("of", [](int gpu) { return GpuModel::of(Device::cuda(gpu)); })
      .def_prop_ro("name", &GpuModel::model_name);
  nb::class_<Timing>(module, "Timing").def_ro("kernel", &Timing::kernel).def_ro("seconds", &Timing::seconds);
  nb::class_<Refusal>(module, "Rejection")
      .def_ro("kernel", &Refusal::kernel)
      .def_ro("reason", &Refusal::reason);
  nb::class_<Tuning>(module, "Tuning")
      .def_ro("chosen", &Tuning::chosen)
      .def_ro("untuned", &Tuning::untuned)
      .def_ro("rejected", &Tuning::rejected);
  nb::class_<Layer>(module, "Layer")
      .def(nb::new_(&describe_layer))
      .def(
          "tune", [](const Layer& layer) { return tune(layer.call.problem); }, Unlocked())
      .def("candidates", candidates_of, Unlocked())
      .def("compile", compile, Unlocked())
      .def("precompile", precompile, Unlocked())
      .def("explain", explain_layer, "model"_a.none());
  module.def("tuning_bucket", runtime::tuning_bucket);
  module.def("prune_cache", prune_cache);
  module.def("check_cache", [] { jit::require_usable_folder(cache_folder()); });
}

}  // namespace tilemul::python
