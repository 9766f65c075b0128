// What the commands do with a layer: tune it, compile it and explain it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/device_kinds.hpp"
#include "core/settings.hpp"
#include "core/text.hpp"
#include "cuda/verification.hpp"
#include "jit/disk_store.hpp"
#include "layer.hpp"
#include "module.hpp"
#include "runtime/selection.hpp"
#include "runtime/tuning/table.hpp"
#include "tilemul/plan.hpp"
#include "tilemul/tuning.hpp"

namespace tilemul::python {
namespace {

using namespace nb::literals;

DeviceKind parse_device_kind(std::string_view text) {
  std::array<std::string_view, device_kinds.size()> names;
  std::ranges::transform(device_kinds, names.begin(), [](DeviceKind kind) { return name(scope_of(kind)); });
  return device_kinds.at(index_of(text, names, "device"));
}

Layer make_layer(nb::handle shape, nb::handle x_recipe, nb::handle w_recipe, const std::string& dtype,
                 const std::string& kind, int index, const std::string& layout,
                 const std::optional<std::string>& c_dtype, std::int64_t gathered_from, bool gradient,
                 std::optional<bool> fast_accum, std::optional<bool> tf32,
                 const std::optional<std::string>& reduction) {
  return describe_layer(
      shape, x_recipe, w_recipe, parse_dtype(dtype), {parse_device_kind(kind), index},
      {.layout = layout,
       .c_dtype = c_dtype ? std::optional(parse_dtype(*c_dtype)) : std::nullopt,
       .gathered_from = gathered_from,
       .is_gradient = gradient,
       .options = {.reduction = reduction ? std::optional(parse_reduction(*reduction)) : std::nullopt,
                   .tf32 = tf32,
                   .fast_accum = fast_accum}});
}

std::string cache_folder() { return current_settings(DeviceKind::cuda)->cache_dir; }

PlanOptions with_kernel(PlanOptions options, const std::string& kernel) {
  options.kernel = kernel;
  return options;
}

// An empty `kernel` is the planner's choice.
std::string precompile(const Layer& layer, const GpuModel& model, const std::string& kernel) {
  for (const auto& conversion : layer.conversions) model.precompile_conversions(conversion);
  return model.precompile(layer.call.problem, with_kernel(layer.call.options, kernel));
}

// With their estimated seconds, best first. Without a model, for the device that is present.
std::vector<std::pair<std::string, double>> candidates_of(const Layer& layer, const GpuModel* model) {
  const Description& call = layer.call;
  const Explanation explanation =
      model != nullptr ? model->explain(call.problem, call.options) : explain(call.problem, call.options);
  std::vector<std::pair<std::string, double>> kernels;
  kernels.reserve(explanation.candidates.size());
  for (const Candidate& each : explanation.candidates)
    kernels.emplace_back(each.kernel, each.estimated_seconds);
  return kernels;
}

std::string kind_of(const Layer& layer) {
  const Problem& problem = layer.call.problem;
  return cuda::kind_of(
      runtime::make_request(problem, layer.call.options, *current_settings(problem.device.kind)));
}

void compile(const Layer& layer, const std::string& kernel) {
  static_cast<void>(Plan(layer.call.problem, with_kernel(layer.call.options, kernel)));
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
      .def(nb::new_(&make_layer), "shape"_a, "x_recipe"_a, "w_recipe"_a, "dtype"_a, "kind"_a, "index"_a,
           nb::kw_only(), "layout"_a = "nt", "c_dtype"_a = nb::none(), "gathered_from"_a = 0,
           "gradient"_a = false, "fast_accum"_a = nb::none(), "tf32"_a = nb::none(),
           "reduction"_a = nb::none())
      .def(
          "tune", [](const Layer& layer) { return tune(layer.call.problem); }, Unlocked())
      .def("candidates", candidates_of, "model"_a = nb::none(), Unlocked())
      .def("kind", kind_of)
      .def("compile", compile, Unlocked())
      .def("precompile", precompile, "model"_a, "kernel"_a = "", Unlocked())
      .def("explain", explain_layer, "model"_a.none());
  module.def("tuning_bucket", runtime::tuning_bucket);
  module.def("prune_cache", prune_cache);
  module.def("check_cache", [] { jit::require_usable_folder(cache_folder()); });
}

}  // namespace tilemul::python
