// The CUDA back end: ties together the kernel families, the kernel loader and the conversions.
#include "cuda/backend.hpp"

#include <algorithm>

#include "core/kernel_filter.hpp"
#include "core/text.hpp"
#include "cuda/common/host/deferred.hpp"
#include "cuda/common/host/gemm_steps.hpp"
#include "cuda/common/host/quantizing.hpp"
#include "cuda/convert/host/converter.hpp"
#include "cuda/convert/host/requantize.hpp"
#include "cuda/cublaslt/offer.hpp"
#include "cuda/loss/host/steps.hpp"
#include "cuda/routing/host/steps.hpp"
#include "cuda/verification.hpp"

namespace tilemul::cuda {
namespace {

bool is_permitted(const std::string& kernel, const Settings& settings) {
  return objection_to(kernel, settings).empty();
}

const Candidate* first_permitted(const Ranking& ranking, const Settings& settings) {
  const auto found = std::ranges::find_if(
      ranking.candidates, [&](const Candidate& each) { return is_permitted(each.kernel, settings); });
  return found != ranking.candidates.end() ? &*found : nullptr;
}

// In order of preference: those that `allow` forces on, and then the GPU's own.
std::vector<const KernelFamily*> families_for(const Hardware& gpu, const Settings& settings) {
  std::vector<const KernelFamily*> families;
  for (const KernelFamily* family : all_families()) {
    if (family->needs_verification && is_forced(*family, settings)) families.push_back(family);
  }
  for (const KernelFamily* family : gpu.architecture().families) {
    if (family != nullptr && std::ranges::count(families, family) == 0) families.push_back(family);
  }
  return families;
}

class CudaBackend final : public Backend, public loss::Passes {
 public:
  CudaBackend(std::shared_ptr<Driver> driver, std::shared_ptr<Compiler> compiler)
      : driver_(std::move(driver)),
        verdicts_(compiler),
        loader_(std::make_shared<KernelLoader>(driver_, std::move(compiler))),
        converter_(*driver_, loader_->store()),
        cublaslt_(cublaslt::make_system_library(driver_)) {}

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

  bool quantizes_in_kernel(const Request& request, std::size_t /*result*/) override {
    const Hardware& gpu = hardware(request.problem.device.index);
    return gains_by_quantizing_in_kernel(request, gpu,
                                         [&](const Request& each) { return best_permitted(each, gpu); });
  }

  // TMA follows no index. Without it, the threads copy every row anyway.
  bool gathers_slowly(Device device) override {
    return hardware(device.index).architecture().tensor_cores == TensorCores::wgmma;
  }

  bool multiplies_fp8_by_int4(Device device) override {
    return hardware(device.index).architecture().tensor_cores == TensorCores::wgmma;
  }

  Ranking rank(const Request& request, Search search) override {
    const Hardware& gpu = hardware(request.problem.device.index);
    Ranking ranking = rank_families(request, gpu, search);
    cublaslt::offer(*cublaslt_, request, gpu, search, ranking);
    return ranking;
  }

  std::string objection_to_choosing(const Request& request, std::string_view kernel) override {
    const Hardware& gpu = hardware(request.problem.device.index);
    if (kernel == cublaslt::kernel_name || !has_kernels(gpu)) return {};
    return verdicts_.objection_to(family_of(parse_kernel_name(kernel)), request, gpu);
  }

  Candidate find(const Request& request, std::string_view kernel) override {
    if (kernel == cublaslt::kernel_name) {
      return cublaslt::find(*cublaslt_, request, hardware(request.problem.device.index));
    }
    const GemmPlan found = resolve(request, kernel);
    return {name(found.config), found.kernel.estimated_seconds};
  }

  Steps build(const Request& request, std::string_view kernel) override {
    if (kernel == cublaslt::kernel_name) return cublaslt::build(*cublaslt_, request);
    return gemm_steps({loader_->load(resolve(request, kernel), request.settings)});
  }

  Steps start_building(const Request& request, std::string_view kernel) override {
    if (kernel == cublaslt::kernel_name) return build(request, kernel);
    return deferred_steps(loader_, {resolve(request, kernel)}, request.settings);
  }

  std::optional<Steps> build_list(std::span<const Request> requests) override {
    const Settings& settings = requests.front().settings;
    const Hardware& gpu = hardware(requests.front().problem.device.index);
    if (std::ranges::any_of(requests, [&](const Request& each) { return refusal_of(each, gpu).has_value(); }))
      return std::nullopt;
    // A row's last family is always on.
    const std::vector<const KernelFamily*> families = families_for(gpu, settings);
    const KernelFamily& family = **std::ranges::find_if(families, [&](const KernelFamily* candidate) {
      return std::ranges::all_of(requests, [&](const Request& each) {
        return verdicts_.objection_to(*candidate, each, gpu).empty();
      });
    });
    std::vector<Task> tasks;
    std::vector<std::optional<KernelConfig>> configs(requests.size());
    if (family.plan_list != nullptr) {
      for (const Request& request : requests) tasks.push_back(family.lower(request, gpu));
      configs = family.plan_list(
          tasks, [&](const KernelConfig& config) { return is_permitted(name(config), settings); });
    }

    std::vector<GemmPlan> plans;
    for (std::size_t index = 0; index < requests.size(); ++index) {
      if (const std::optional<KernelConfig>& config = configs[index]) {
        plans.push_back(
            {driver_, requests[index].problem, tasks[index], *config, family.derive(tasks[index], *config)});
      } else if (const std::optional<Candidate> best = best_permitted(requests[index], gpu)) {
        plans.push_back(resolve(requests[index], best->kernel));
      } else {
        return std::nullopt;
      }
    }
    return deferred_steps(loader_, std::move(plans), settings);
  }

  Step convert(const formats::Job& job) override {
    return converter_.step_of(job, plan_pass(job), architecture_for(job));
  }

  Step quantize_in_one_pass(const formats::Job& job) override {
    const Architecture& architecture = architecture_for(job);
    const std::optional<ConversionPlan> plan = plan_one_pass(job, architecture);
    return plan ? converter_.step_of(job, *plan, architecture) : nullptr;
  }

  Step requantize(const Packed& weights, const Scaled& result, const Settings& settings) override {
    return requantize_step(weights, result, *driver_, loader_->store(), hardware(weights.codes.device.index),
                           settings);
  }

  Step route(const routing::Job& job, const Settings& settings) override {
    const Hardware& gpu = hardware(job.device.index);
    if (!has_kernels(gpu)) return nullptr;
    return routing_step(job, *driver_, loader_->store(), gpu, settings);
  }

  Step loss_pass(const loss::Job& job, const Settings& settings) override {
    const Hardware& gpu = hardware(job.device.index);
    if (!has_kernels(gpu)) return nullptr;
    return loss_step(job, *driver_, loader_->store(), gpu, settings);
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

  std::uint64_t* error_word(Device device) override { return driver_->error_word(device.index); }
  std::uint64_t take_error(Device device) override { return driver_->take_error(device.index); }

  void wait(Device device, Stream stream) override { driver_->wait(device.index, stream); }
  bool is_capturing(Device device, Stream stream) override {
    return driver_->is_capturing(device.index, stream);
  }

  std::vector<double> time(Device device, int rounds, const std::function<void(Stream)>& work) override {
    return driver_->time(device.index, rounds, work);
  }

  // The likeliest widths come first. They are run-time values, so none needs another kernel compiled.
  std::vector<std::string> tile_orders(const Request& /*request*/, std::string_view kernel) override {
    if (kernel == cublaslt::kernel_name) return {};
    KernelConfig config = parse_kernel_name(kernel);
    std::vector<std::string> names;
    for (const int raster_group : {8, 16, 4, 32, 2, 1}) {
      config.raster_group = raster_group;
      names.push_back(name(config));
    }
    return names;
  }

 private:
  // The families' bits may differ, so each is asked only if those before it have nothing to offer.
  Ranking rank_families(const Request& request, const Hardware& gpu, Search search) {
    if (const auto reason = refusal_of(request, gpu)) return {{}, {{"sm*", *reason}}};
    Ranking ranking;
    for (const KernelFamily* family : families_for(gpu, request.settings)) {
      if (first_permitted(ranking, request.settings) != nullptr) break;
      if (search == Search::quick && !ranking.candidates.empty()) break;
      if (std::string objection = verdicts_.objection_to(*family, request, gpu); !objection.empty()) {
        ranking.refusals.push_back({concat(family->name(), "_*"), std::move(objection)});
        continue;
      }
      Ranking own = family->rank(family->lower(request, gpu), search);
      std::ranges::move(own.candidates, std::back_inserter(ranking.candidates));
      std::ranges::move(own.refusals, std::back_inserter(ranking.refusals));
    }
    return ranking;
  }

  std::optional<Candidate> best_permitted(const Request& request, const Hardware& gpu) {
    for (const Search search : {Search::quick, Search::exhaustive}) {
      const Ranking ranking = rank_families(request, gpu, search);
      if (const Candidate* found = first_permitted(ranking, request.settings)) return *found;
    }
    return std::nullopt;
  }

  // All but the kernels.
  GemmPlan resolve(const Request& request, std::string_view kernel) {
    const Problem& problem = request.problem;
    const Hardware& gpu = hardware(problem.device.index);
    const KernelConfig config = parse_kernel_name(kernel);
    const auto refuse = [kernel](std::string_view reason) {
      fail(ErrorCode::unsupported, "kernel=\"", kernel, "\" cannot run this multiply: ", reason);
    };
    if (const auto reason = refusal_of(request, gpu)) refuse(*reason);
    const KernelFamily& family = family_of(config);
    const Task task = family.lower(request, gpu);
    GemmKernel derived = family.derive(task, config);
    if (!derived.refusal.empty()) refuse(derived.refusal);
    return {driver_, problem, task, config, std::move(derived)};
  }

  const Architecture& architecture_for(const formats::Job& job) {
    const Hardware& gpu = hardware(job.device.index);
    if (has_kernels(gpu)) return gpu.architecture();
    fail(ErrorCode::unsupported, name(job.device), " is a ", gpu.model,
         ", but conversions need compute capability 8.0 or later; convert on the cpu");
  }

  // Some of the driver's answers take milliseconds, so they are kept.
  const Hardware& hardware(int device) {
    const std::scoped_lock lock(mutex_);
    const auto found = hardware_.find(device);
    return found != hardware_.end() ? found->second : hardware_[device] = driver_->hardware(device);
  }

  std::shared_ptr<Driver> driver_;
  Verdicts verdicts_;
  std::shared_ptr<KernelLoader> loader_;
  Converter converter_;
  std::unique_ptr<cublaslt::Library> cublaslt_;
  std::mutex mutex_;
  std::map<int, Hardware> hardware_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Driver> driver, std::shared_ptr<Compiler> compiler) {
  return std::make_unique<CudaBackend>(std::move(driver), std::move(compiler));
}

}  // namespace tilemul::cuda
