// Plans, loads and launches. A kernel that has run before is found without printing its source.
#include "cuda/convert/converter.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "core/text.hpp"
#include "cuda/convert/plan.hpp"
#include "cuda/kernel_store.hpp"

namespace tilemul::cuda {
namespace {

constexpr std::uint64_t most_launch_tiles = 1U << 27;

class CudaConverter final : public formats::Converter {
 public:
  CudaConverter(std::shared_ptr<Driver> driver, std::shared_ptr<Compiler> compiler)
      : driver_(std::move(driver)), store_(driver_, std::move(compiler)) {}

  void run(const formats::Job& job, Stream stream) override {
    launch(job.device.index, plan_step(job), stream);
  }

  bool quantize_in_one_pass(const formats::Job& job, Stream stream) override {
    const auto plan = plan_one_pass(job, architecture_of(job.device.index));
    if (plan) launch(job.device.index, *plan, stream);
    return plan.has_value();
  }

 private:
  void launch(int device, ConversionPlan plan, Stream stream) {
    const Architecture& architecture = architecture_of(device);
    const KernelHandle kernel = load(device, plan.kernel, architecture);
    const auto cluster_blocks = static_cast<unsigned>(plan.kernel.cluster_blocks);
    while (plan.tiles > 0) {
      const std::uint64_t tiles = std::min(plan.tiles, most_launch_tiles);
      const LaunchShape shape{.blocks = static_cast<unsigned>(tiles) * cluster_blocks,
                              .cluster_blocks = cluster_blocks,
                              .threads = static_cast<unsigned>(plan.kernel.block_threads()),
                              .shared_bytes = static_cast<unsigned>(plan.kernel.shared_bytes()),
                              .dependent = architecture.has_dependent_launch};
      driver_->launch(device, kernel, shape, &plan.params, sizeof plan.params, stream);
      plan.tiles -= tiles;
      plan.params.first_tile += tiles * static_cast<std::uint64_t>(plan.params.tile_step);
    }
  }

  KernelHandle load(int device, const device::convert::Kernel& kernel, const Architecture& architecture) {
    static_assert(std::has_unique_object_representations_v<device::convert::Kernel>);
    const std::pair key(device, std::bit_cast<KernelBytes>(kernel));
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    }
    const KernelHandle handle = store_.get(device, conversion_program(kernel, architecture),
                                           kernel.shared_bytes(), *current_settings(DeviceKind::cuda));
    const std::scoped_lock lock(mutex_);
    return kernels_[key] = handle;
  }

  const Architecture& architecture_of(int device) {
    const std::scoped_lock lock(mutex_);
    const Architecture*& architecture = architectures_[device];
    if (architecture != nullptr) return *architecture;
    const Hardware hardware = driver_->hardware(device);
    architecture = find_architecture(hardware.compute_capability);
    if (architecture == nullptr) {
      fail(ErrorCode::unsupported, "cuda:", device, " is a ", hardware.model,
           ", but conversions need compute capability 8.0 or later; convert on the cpu");
    }
    return *architecture;
  }

  using KernelBytes = std::array<unsigned char, sizeof(device::convert::Kernel)>;

  std::shared_ptr<Driver> driver_;
  KernelStore store_;
  std::mutex mutex_;
  std::map<int, const Architecture*> architectures_;
  std::map<std::pair<int, KernelBytes>, KernelHandle> kernels_;
};

}  // namespace

std::unique_ptr<formats::Converter> make_converter(std::shared_ptr<Driver> driver,
                                                   std::shared_ptr<Compiler> compiler) {
  return std::make_unique<CudaConverter>(std::move(driver), std::move(compiler));
}

}  // namespace tilemul::cuda
