// A GpuModel is a CUDA back end of its own, over a driver that only describes the device.
#include <algorithm>
#include <map>
#include <mutex>

#include "core/checks.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "jit/disk_store.hpp"
#include "runtime/backends.hpp"
#include "runtime/empty_product.hpp"
#include "runtime/explain.hpp"
#include "runtime/selection.hpp"
#include "runtime/staged_request.hpp"
#include "runtime/tuning/tuner.hpp"

namespace tilemul {
namespace {

Request request_for(const Problem& problem, const PlanOptions& options) {
  check_problem(problem);
  if (problem.device.kind != DeviceKind::cuda) {
    fail(ErrorCode::invalid_argument, "the problem is on ", name(problem.device),
         ", but a GpuModel takes one on a cuda device");
  }
  return runtime::make_request(problem, options, *current_settings(DeviceKind::cuda));
}

}  // namespace

struct GpuModel::State {
  explicit State(const cuda::Hardware& gpu)
      : model(gpu.model), driver(cuda::make_offline_driver(gpu)), planner(cuda::make_backend(driver)) {}

  // A back end remembers what it has compiled, and would not store it in a second folder.
  Backend& backend_for(const std::string& folder) {
    const std::lock_guard lock(mutex);
    if (!backends.contains(folder)) {
      jit::require_usable_folder(folder);
      backends[folder] = cuda::make_backend(driver);
    }
    return *backends[folder];
  }

  std::string model;
  std::shared_ptr<cuda::Driver> driver;
  std::unique_ptr<Backend> planner;
  std::mutex mutex;
  std::map<std::string, std::unique_ptr<Backend>> backends;
};

GpuModel GpuModel::of(Device device) {
  if (device.kind != DeviceKind::cuda)
    fail(ErrorCode::invalid_argument, "device is ", name(device), ", but a GpuModel is of a cuda device");
  return GpuModel(std::make_shared<State>(cuda::make_system_driver()->hardware(device.index)));
}

std::vector<GpuModel> GpuModel::find(std::string_view name) {
  std::vector<GpuModel> models;
  std::vector<std::string> names;
  for (const auto& [model, hardware] : cuda::known_gpus()) {
    const std::string architecture = concat("sm_", hardware.compute_capability);
    if (std::ranges::count(names, architecture) == 0) names.push_back(architecture);
    names.emplace_back(model);
    // Compilers call Hopper "sm_90a".
    const std::array spellings = {std::string(model), architecture, architecture + 'a'};
    if (std::ranges::any_of(spellings,
                            [name](const std::string& each) { return matches_pattern(name, each); })) {
      models.push_back(GpuModel(std::make_shared<State>(hardware)));
    }
  }
  if (models.empty()) {
    fail(ErrorCode::invalid_argument, "'", name, "' is not a known GPU; the choices are ", join(names));
  }
  return models;
}

std::string GpuModel::model_name() const { return state_->model; }

Explanation GpuModel::explain(const Problem& problem, const PlanOptions& options) const {
  return runtime::explain(*state_->planner, request_for(problem, options), options.kernel);
}

std::string GpuModel::precompile(const Problem& problem, const PlanOptions& options) const {
  const Request whole = request_for(problem, options);
  Backend& backend = state_->backend_for(whole.settings.cache_dir);
  if (has_empty_result(problem)) {
    static_cast<void>(runtime::empty_product_steps(backend, whole));
    return "none";
  }
  const runtime::StagedRequest staged(backend, whole);
  const Request& request = staged.multiply();
  std::string kernel = options.kernel;
  if (kernel.empty()) {
    const std::optional<Candidate> tuned = runtime::tuned_kernel(backend, request);
    kernel = tuned ? tuned->kernel : runtime::choose_kernel(backend, request);
  }
  static_cast<void>(staged.complete(backend.build(request, kernel)));
  return kernel;
}

void GpuModel::precompile_conversions(const std::function<void()>& calls) const {
  const runtime::CudaStandIn stand_in(state_->backend_for(current_settings(DeviceKind::cuda)->cache_dir));
  calls();
}

}  // namespace tilemul
