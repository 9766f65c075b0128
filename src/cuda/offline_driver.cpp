// The figures are those that the real driver derives, since a plan can depend on each of them.
#include "cuda/offline_driver.hpp"

#include "core/text.hpp"

namespace tilemul::cuda {
namespace {

Hardware hopper(const char* model, int sm_count, int l2_mib, int memory_clock_mhz, int memory_bus_bits) {
  return {.model = model,
          .compute_capability = 90,
          .sm_count = sm_count,
          .shared_bytes_per_block = 227 << 10,
          .l2_bytes = l2_mib << 20,
          .memory_bytes_per_second = 2e6 * memory_clock_mhz * memory_bus_bits / 8};
}

class OfflineDriver final : public Driver {
 public:
  explicit OfflineDriver(Hardware hardware) : hardware_(std::move(hardware)) {}

  int device_count() override { return 0; }
  Hardware hardware(int /*device*/) override { return hardware_; }

  KernelHandle load(int /*device*/, const std::string& /*image*/, const std::string& /*entry*/,
                    unsigned /*shared_bytes*/) override {
    return this;
  }

  void encode(int /*device*/, const TensorMapSpec& /*spec*/, void* /*map*/) override { refuse(); }
  void launch(int /*device*/, KernelHandle /*kernel*/, const LaunchShape& /*shape*/,
              const void* /*parameters*/, std::size_t /*parameter_bytes*/, Stream /*stream*/) override {
    refuse();
  }
  void* allocate(int /*device*/, std::size_t /*bytes*/, Stream /*stream*/) override { refuse(); }
  void release(int /*device*/, void* /*memory*/, Stream /*stream*/) noexcept override {}
  void copy(int /*device*/, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override { refuse(); }

 private:
  [[noreturn]] void refuse() const {
    fail(ErrorCode::unavailable, "this ", hardware_.model, " is only a description, and runs nothing");
  }

  Hardware hardware_;
};

}  // namespace

std::span<const KnownGpu> known_gpus() {
  static const auto* const gpus = new std::vector<KnownGpu>{
      {"h200", hopper("NVIDIA H200", 132, 60, 3201, 6016)},
      {"h100", hopper("NVIDIA H100 80GB HBM3", 132, 50, 2619, 5120)},
      {"h100_pcie", hopper("NVIDIA H100 PCIe", 114, 50, 1593, 5120)},
  };
  return *gpus;
}

std::shared_ptr<Driver> make_offline_driver(const Hardware& hardware) {
  return std::make_shared<OfflineDriver>(hardware);
}

}  // namespace tilemul::cuda
