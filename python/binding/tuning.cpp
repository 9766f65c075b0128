// The commands have shapes and no arrays, so a layer is described by views that have no memory behind them.
#include "tuning.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/settings.hpp"
#include "core/text.hpp"
#include "jit/disk_store.hpp"
#include "tilemul/convert.hpp"
#include "tilemul/plan.hpp"
#include "tilemul/tuning.hpp"

namespace tilemul::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// Operands laid out as the conversions would lay them out.
class Phantoms {
 public:
  Phantoms(Device device, DType dtype) : device_(device), dtype_(dtype) {}

  MutableView dense(const Axes& shape, DType dtype) { return {next_address(), dtype, shape, device_}; }

  // `recipe` is a tilemul._recipes.Recipe.
  Operand operand(const Axes& shape, nb::handle recipe) {
    const auto text = [recipe](const char* field) { return nb::cast<std::string>(recipe.attr(field)); };
    const auto [rows, columns] = nb::cast<std::pair<std::int64_t, std::int64_t>>(recipe.attr("block"));
    const Block block = {rows, columns};
    const std::int64_t k = shape[shape.size() - 1];
    if (const std::string format = text("packed"); !format.empty()) {
      const Packing packing = {parse_packed_format(format), columns};
      const PackedArrays<ArraySpec> arrays = packed_arrays(shape, dtype_, packing);
      Packed packed = {packing.format, k, columns, place(arrays.codes), place(arrays.scale)};
      if (arrays.row_scale) packed.row_scale = place(*arrays.row_scale);
      return packed;
    }
    std::optional<View> scale;
    if (!text("scaled").empty()) scale = place(scale_array(shape, {block}, parse_dtype(text("scale_dtype"))));
    const DType dtype = scale ? parse_dtype(text("scaled")) : dtype_;
    if (nb::cast<bool>(recipe.attr("sparse"))) {
      const SparseArrays<ArraySpec> arrays = sparse_arrays(shape, dtype);
      return Sparse{k, place(arrays.values), place(arrays.positions), scale, block};
    }
    if (scale) return Scaled{dense(shape, dtype), *scale, block};
    return dense(shape, dtype);
  }

 private:
  View place(const ArraySpec& spec) { return spec.at(next_address(), device_); }

  // Further apart than any memory is large.
  void* next_address() { return reinterpret_cast<void*>(++count_ << 56); }

  Device device_;
  DType dtype_;
  std::uintptr_t count_ = 0;
};

// `shape` is a tilemul.cli.shapes.Shape. A negative `gpu` is the CPU.
Description describe_layer(nb::handle shape, nb::handle x_recipe, nb::handle w_recipe,
                           const std::string& dtype, int gpu) {
  const auto extent = [shape](const char* field) { return nb::cast<std::int64_t>(shape.attr(field)); };
  const auto text = [shape](const char* field) { return nb::cast<std::string>(shape.attr(field)); };
  const std::int64_t groups = extent("groups");
  Axes lines;
  if (groups > 0) lines.push_back(groups);
  lines.push_back(extent("n"));
  Axes w_shape = lines;
  w_shape.push_back(extent("k"));

  Phantoms phantoms(gpu < 0 ? Device::cpu() : Device::cuda(gpu), parse_dtype(dtype));
  const Operand a = phantoms.operand({extent("m"), extent("k")}, x_recipe);
  const Operand b = phantoms.operand(w_shape, w_recipe).transposed();
  const DType out_dtype = result_dtype(a, b);
  Options options = {.activation = parse_activation(text("activation")),
                     .gate_layout = parse_gate_layout(text("gate_layout"))};
  if (nb::cast<bool>(shape.attr("bias"))) options.bias = phantoms.dense(lines, out_dtype);
  const MutableView out =
      phantoms.dense(result_shape(a.shape(), {extent("k"), extent("n")}, options.activation), out_dtype);
  if (groups == 0) return describe(a, b, out, options);
  return describe(a, b, {.offsets = phantoms.dense({groups}, DType::int32)}, out, options);
}

std::string cache_folder() { return current_settings(DeviceKind::cuda)->cache_dir; }

// Without a model, for the device that is present.
std::string precompile(const Description& layer, const GpuModel* model) {
  if (model != nullptr) return model->precompile(layer.problem);
  return Plan(layer.problem).kernel();
}

// Also whether any kernel would run.
std::pair<std::string, bool> explain_layer(const Description& layer, const GpuModel* model) {
  const Explanation explanation = model != nullptr ? model->explain(layer.problem) : explain(layer.problem);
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
      .def_prop_ro("name", &GpuModel::model_name);
  nb::class_<Timing>(module, "Timing").def_ro("kernel", &Timing::kernel).def_ro("seconds", &Timing::seconds);
  nb::class_<Refusal>(module, "Rejection")
      .def_ro("kernel", &Refusal::kernel)
      .def_ro("reason", &Refusal::reason);
  nb::class_<Tuning>(module, "Tuning")
      .def_ro("chosen", &Tuning::chosen)
      .def_ro("untuned", &Tuning::untuned)
      .def_ro("rejected", &Tuning::rejected);
  nb::class_<Description>(module, "Layer")
      .def(nb::new_(&describe_layer))
      .def(
          "tune", [](const Description& layer) { return tune(layer.problem); }, Unlocked())
      .def("precompile", precompile, "model"_a.none(), Unlocked())
      .def("explain", explain_layer, "model"_a.none());
  module.def("tuning_bucket", tuning_bucket);
  module.def("prune_cache", prune_cache);
  module.def("check_cache", [] { jit::require_usable_folder(cache_folder()); });
}

}  // namespace tilemul::python
