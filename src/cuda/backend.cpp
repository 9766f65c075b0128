// The CUDA back end: joins the planner, the kernel store and the launch code.
#include "cuda/backend.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "cuda/kernel_store.hpp"
#include "cuda/launch.hpp"
#include "cuda/plan/cost.hpp"
#include "cuda/plan/planner.hpp"
#include "cuda/plan/program.hpp"

namespace tilemul::cuda {
namespace {

// Calls visit(first, extents) for each panel.
template <class Visit>
void for_each_panel(const Task& task, Visit visit) {
  ResultAxes first{};
  for (bool more = true; more;) {
    ResultAxes extents{};
    for (std::size_t axis = 0; axis < first.size(); ++axis) {
      extents[axis] = std::min(task.panel[axis], task.extents[axis] - first[axis]);
    }
    visit(first, extents);
    more = false;
    for (std::size_t axis = first.size(); !more && axis-- > 0;) {
      first[axis] += task.panel[axis];
      more = first[axis] < task.extents[axis];
      if (!more) first[axis] = 0;
    }
  }
}

template <class Void>
void advance(Void*& pointer, const Array& array, const ResultAxes& first) {
  if (pointer == nullptr) return;
  std::int64_t elements = 0;
  for (std::size_t axis = 0; axis < first.size(); ++axis) elements += first[axis] * array.strides[axis];
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  pointer = static_cast<Byte*>(pointer) + elements * device::size_of(array.element);
}

class CudaExecutable final : public Executable {
 public:
  explicit CudaExecutable(Loaded loaded) : loaded_(std::move(loaded)) {
    for_each_panel(loaded_.task, [this](const ResultAxes& /*first*/, const ResultAxes& extents) {
      workspace_bytes_ = std::max(workspace_bytes_, panel_workspace_bytes(loaded_, extents));
    });
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const Arguments& arguments, void* workspace, Stream stream) const override {
    const Task& task = loaded_.task;
    for_each_panel(task, [&](const ResultAxes& first, const ResultAxes& extents) {
      Arguments moved = arguments;
      advance(moved.a, task.a.array, first);
      advance(moved.b, task.b.array, first);
      advance(moved.out, task.out, first);
      advance(moved.bias, task.bias, first);
      advance(moved.c, task.c, first);
      launch_panel(loaded_, extents, moved, workspace, stream);
    });
  }

 private:
  Loaded loaded_;
  std::size_t workspace_bytes_ = 0;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Driver> driver, std::shared_ptr<Compiler> compiler)
      : driver_(std::move(driver)), store_(driver_, std::move(compiler)) {}

  std::vector<Device> devices() override {
    std::vector<Device> found;
    try {
      for (int index = 0; index < driver_->device_count(); ++index) {
        if (has_kernels(hardware(index))) found.push_back(Device::cuda(index));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
    }
    return found;
  }

  std::string model_name(Device device) override { return hardware(device.index).model; }

  Ranking rank(const Request& request, Search search) override {
    const Hardware& gpu = hardware(request.problem.device.index);
    if (const auto reason = refusal_of(request, gpu))
      return {.candidates = {}, .refusals = {{"sm90_*", *reason}}};
    return planner_.rank(make_task(request, gpu), search);
  }

  Candidate find(const Request& request, std::string_view kernel) override {
    const Loaded found = resolve(request, kernel);
    return {name(found.config), estimate_seconds(workload_of(found.task, found.config, found.blueprint))};
  }

  std::unique_ptr<Executable> build(const Request& request, std::string_view kernel) override {
    Loaded loaded = resolve(request, kernel);
    const Task& task = loaded.task;
    const auto load = [&](const Program& program, int shared_bytes) {
      return store_.get(loaded.device, program, shared_bytes, request.settings);
    };
    if (task.a.repacked || task.b.repacked) loaded.repack = load(repack_program(task.input_bytes()), 0);
    if (task.k > 0)
      loaded.multiply =
          load(multiply_program(loaded.config, loaded.blueprint), loaded.blueprint.shared_bytes);
    if (task.k == 0 || loaded.config.splits_k()) loaded.finish = load(finish_program(task.formula), 0);
    return std::make_unique<CudaExecutable>(std::move(loaded));
  }

  void* allocate(Device device, std::size_t bytes, Stream stream) override {
    return driver_->allocate(device.index, bytes, stream);
  }

  void release(Device device, void* memory, Stream stream) noexcept override {
    driver_->release(device.index, memory, stream);
  }

  void copy(Device device, void* to, const void* from, std::size_t bytes) override {
    driver_->copy(device.index, to, from, bytes);
  }

 private:
  // All but the kernels.
  Loaded resolve(const Request& request, std::string_view kernel) {
    const Problem& problem = request.problem;
    const Hardware& gpu = hardware(problem.device.index);
    const KernelConfig config = parse_kernel_name(kernel);
    const auto refuse = [kernel](std::string_view reason) {
      fail(ErrorCode::unsupported, "kernel=\"", kernel, "\" cannot run this multiply: ", reason);
    };
    if (const auto reason = refusal_of(request, gpu)) refuse(*reason);
    const Task task = make_task(request, gpu);
    const Blueprint blueprint = derive(task, config);
    if (!blueprint.refusal.empty()) refuse(blueprint.refusal);
    return {.driver = driver_,
            .device = problem.device.index,
            .task = task,
            .config = config,
            .blueprint = blueprint,
            .alpha_element = element_of(problem.alpha.dtype),
            .out_scale_element = element_of(problem.out_scale.dtype)};
  }

  // Some of the driver's answers take milliseconds, so they are kept.
  const Hardware& hardware(int device) {
    const std::scoped_lock lock(mutex_);
    const auto found = hardware_.find(device);
    return found != hardware_.end() ? found->second : hardware_[device] = driver_->hardware(device);
  }

  std::shared_ptr<Driver> driver_;
  KernelStore store_;
  Planner planner_;
  std::mutex mutex_;
  std::map<int, Hardware> hardware_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Driver> driver, std::shared_ptr<Compiler> compiler) {
  return std::make_unique<CudaBackend>(std::move(driver), std::move(compiler));
}

}  // namespace tilemul::cuda
