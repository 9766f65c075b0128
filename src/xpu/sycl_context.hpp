// A device within a sycl::context. Its streams are the addresses of sycl::queues, and its memory is USM.
// On either back end of SYCL, a kernel goes from SPIR-V to a kernel bundle, and is submitted.
#pragma once

#include <deque>
#include <mutex>

#include "xpu/context.hpp"
#include "xpu/dpctl_abi.hpp"

namespace tilemul::xpu {

using SyclObject = std::unique_ptr<void, dpctl::Delete*>;

class SyclContext final : public Context {
 public:
  // Keeps the queue's context and device, but not the queue.
  SyclContext(Handle queue, Hardware hardware);

  // Whether the queue has this context and this device.
  [[nodiscard]] bool takes(Handle queue) const;

  [[nodiscard]] std::string interface() const;
  // The versions of all that lies between a kernel's source and the device.
  [[nodiscard]] std::string toolchain() const;

  [[nodiscard]] std::string compile(const Program& program) const override;
  [[nodiscard]] Shared load(const std::string& binary, const std::string& options) const override;
  [[nodiscard]] Shared upload(const device::Shape& shape) const override;
  void launch(const Launch& launch, const char* kernel_name, KernelArguments arguments,
              Stream stream) const override;
  void wait(Stream stream) const override;
  [[nodiscard]] void* allocate(std::size_t bytes) const override;
  void release(void* memory, Stream stream) const noexcept override;
  void copy(void* to, const void* from, std::size_t bytes) const override;

 private:
  // SYCL does not keep USM alive for the kernels that use it.
  struct Running {
    SyclObject event;
    Shared shape;
  };

  [[nodiscard]] Handle queue_for(Stream stream) const;

  Hardware hardware_;
  SyclObject context_;
  SyclObject device_;
  SyclObject own_queue_;
  mutable std::mutex shapes_mutex_;
  // They are reused, since freeing USM may wait for the device, and at exit SYCL may be gone.
  mutable std::vector<void*> spare_shapes_;
  mutable std::mutex running_mutex_;
  mutable std::deque<Running> running_;
};

[[nodiscard]] std::string sycl_model_of(Handle queue);

}  // namespace tilemul::xpu
