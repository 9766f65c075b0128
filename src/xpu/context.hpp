// What an xpu index stands for: a device within a context, of OpenCL or of SYCL. The machine's own OpenCL
// devices come first, Intel's GPUs before any other, each in a context of tilemul's. A user's contexts follow
// as they are attached. Contexts are never destroyed, since plans point to them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/settings.hpp"
#include "tilemul/device.hpp"
#include "xpu/hardware.hpp"
#include "xpu/opencl.hpp"
#include "xpu/program.hpp"

namespace tilemul::xpu {

// A reference to a context's program or memory.
using Shared = std::shared_ptr<void>;

struct Launch {
  Handle program;
  std::size_t work_groups;
  std::size_t work_items;  // In each.
};

// Every kernel of device/ takes these, in this order.
struct KernelArguments {
  Shared shape;
  device::Call call;                    // The arrays' offsets are 0.
  std::span<const void* const> arrays;  // Null for one that is absent.
};

// Thread-safe. Work without a stream goes to a queue of the context's own, and is waited for.
class Context {
 public:
  virtual ~Context() = default;

  // What the kernel cache keeps.
  [[nodiscard]] virtual std::string compile(const Program& program) const = 0;
  [[nodiscard]] virtual Shared load(const std::string& binary, const std::string& options) const = 0;

  // The result may be dropped while kernels still read it.
  [[nodiscard]] virtual Shared upload(const device::Shape& shape) const = 0;

  virtual void launch(const Launch& launch, const char* kernel_name, KernelArguments arguments,
                      Stream stream) const = 0;
  virtual void wait(Stream stream) const = 0;

  [[nodiscard]] virtual void* allocate(std::size_t bytes) const = 0;
  // The stream's commands may still be using the memory.
  virtual void release(void* memory, Stream stream) const noexcept = 0;
  // Either side may be host memory. Returns when the copy is done.
  virtual void copy(void* to, const void* from, std::size_t bytes) const = 0;
};

// The machine's own devices that the settings ask for. Opens OpenCL only if there may be one.
[[nodiscard]] std::vector<Device> listed_devices(const Settings& settings);

// Both fail as `unavailable`, with the reason, if there is no such device.
[[nodiscard]] const Hardware& hardware_of(Device device);
[[nodiscard]] const Context& context_of(Device device);

// As attach(), for the address of a sycl::queue of any back end, in order or not. Such an address is then a
// call's stream. The process must have loaded dpctl.
[[nodiscard]] Device attach_sycl(Stream queue);

}  // namespace tilemul::xpu
