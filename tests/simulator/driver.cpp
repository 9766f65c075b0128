// The simulated driver. It refuses the launches that the real one refuses. Streams mean nothing to it, since
// all work is finished when its call returns.
#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

#include "files.hpp"
#include "machine/scheduler.hpp"
#include "simulator.hpp"

namespace tilemul::simulator {
namespace {

constexpr unsigned max_threads = 1024;
constexpr unsigned max_cluster_blocks = 8;
constexpr unsigned max_blocks = (1U << 31) - 1;
constexpr std::size_t max_parameter_bytes = 32764;

struct Kernel {
  std::string name;
  EntryPoint entry;
  unsigned shared_bytes;
};

const cuda::Architecture& architecture_of(const Gpu& gpu) {
  const cuda::Architecture* const found = cuda::find_architecture(gpu.compute_capability);
  if (found == nullptr)
    fail(ErrorCode::invalid_argument, "compute capability ", gpu.compute_capability,
         " is not simulated; give 80 or more");
  return *found;
}

void check_device(int device) {
  if (device != 0) fail(ErrorCode::unavailable, "there is no simulated GPU ", device, "; use cuda:0");
}

void check_launch(const Kernel& kernel, const cuda::LaunchShape& shape, std::size_t parameter_bytes) {
  const auto require = [](const char* what, std::size_t value, std::size_t least, std::size_t most) {
    if (value < least || value > most)
      fault("invalid launch: ", value, " ", what, ", not ", least, "..", most);
  };
  require("blocks", shape.blocks, 1, max_blocks);
  require("blocks in a cluster", shape.cluster_blocks, 1, max_cluster_blocks);
  require("blocks left over from whole clusters", shape.blocks % shape.cluster_blocks, 0, 0);
  require("threads", shape.threads, 1, std::min(max_threads, kernel.entry.bounds.threads));
  require("bytes of shared memory", shape.shared_bytes, 0, kernel.shared_bytes);
  require("bytes of parameters", parameter_bytes, kernel.entry.parameter_bytes,
          std::min<std::size_t>(kernel.entry.parameter_bytes, max_parameter_bytes));
}

class SimulatedDriver final : public cuda::Driver {
 public:
  explicit SimulatedDriver(const Gpu& gpu) : gpu_(gpu), architecture_(architecture_of(gpu)) {
    *error_word_ = 0;
  }
  ~SimulatedDriver() override { memory_.release(error_word_); }

  int device_count() override { return 1; }

  // An H100's share of cache and bandwidth for each SM, so that the planner weighs them as it would there.
  cuda::Hardware hardware(int device) override {
    check_device(device);
    return {.model = concat("Simulated sm_", gpu_.compute_capability),
            .compute_capability = gpu_.compute_capability,
            .sm_count = gpu_.sm_count,
            .shared_bytes_per_block = architecture_.shared_bytes_per_block,
            .l2_bytes = gpu_.sm_count * (std::int64_t{384} << 10),
            .memory_bytes_per_second = gpu_.sm_count * 25e9,
            .sm_cycles_per_second = 1.98e9};
  }

  cuda::KernelHandle load(int device, const std::string& image, const std::string& entry,
                          unsigned shared_bytes) override {
    check_device(device);
    if (std::cmp_greater(shared_bytes, architecture_.shared_bytes_per_block))
      fault(entry, " asks for ", shared_bytes, " bytes of shared memory");
    const ScratchFolder folder;
    folder.write("kernel.so", image);
    const std::lock_guard lock(mutex_);
    void* const library = dlopen(folder.path("kernel.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    void* const describe = library == nullptr ? nullptr : dlsym(library, concat("describe_", entry).c_str());
    if (describe == nullptr) fault("cannot load ", entry, ": ", dlerror());
    Kernel& kernel = kernels_.emplace_back(Kernel{entry, {}, shared_bytes});
    reinterpret_cast<void (*)(EntryPoint&)>(describe)(kernel.entry);
    return &kernel;
  }

  void encode(int device, const cuda::TensorMapSpec& spec, void* map) override {
    check_device(device);
    encode_map(spec, map);
  }

  void launch(int device, cuda::KernelHandle handle, const cuda::LaunchShape& shape, const void* parameters,
              std::size_t parameter_bytes, Stream /*stream*/) override {
    check_device(device);
    const Kernel& kernel = *static_cast<const Kernel*>(handle);
    try {
      check_launch(kernel, shape, parameter_bytes);
      alignas(device::TensorMap) std::array<std::byte, max_parameter_bytes> constants;
      std::memcpy(constants.data(), parameters, parameter_bytes);
      if (!architecture_.has_dependent_launch && (shape.dependent || shape.cluster_blocks > 1)) {
        fault("invalid launch: this GPU has neither dependent launches nor clusters");
      }
      Launch launch{kernel.entry, shape, constants.data(), memory_.snapshot(),
                    architecture_.tensor_cores == cuda::TensorCores::tensor_memory};
      run_grid(launch, (gpu_.seed << 32) + launches_++);
    } catch (const Error& error) {
      fail(error.code(), kernel.name, " (seed ", gpu_.seed, "): ", error.what());
    }
  }

  void* allocate(int device, std::size_t bytes, Stream /*stream*/) override {
    check_device(device);
    return memory_.allocate(bytes);
  }

  void release(int /*device*/, void* memory, Stream /*stream*/) noexcept override { memory_.release(memory); }

  void copy(int device, void* to, const void* from, std::size_t bytes) override {
    check_device(device);
    if (bytes == 0) return;
    AddressSpace global = memory_.snapshot();
    for (const void* side : {static_cast<const void*>(to), from}) {
      const auto address = reinterpret_cast<std::uintptr_t>(side);
      if (global.holds(address, 1)) global.check(address, bytes);
    }
    std::memcpy(to, from, bytes);
  }

  std::uint64_t* error_word(int /*device*/) override { return error_word_; }
  std::uint64_t take_error(int /*device*/) override { return std::atomic_ref(*error_word_).exchange(0); }

 private:
  Gpu gpu_;
  const cuda::Architecture& architecture_;
  GlobalMemory memory_;
  std::uint64_t* error_word_ = static_cast<std::uint64_t*>(memory_.allocate(sizeof(std::uint64_t)));
  std::atomic<std::uint32_t> launches_ = 0;
  std::mutex mutex_;
  std::deque<Kernel> kernels_;
};

}  // namespace

std::shared_ptr<cuda::Driver> make_driver(Gpu gpu) { return std::make_shared<SimulatedDriver>(gpu); }

}  // namespace tilemul::simulator
