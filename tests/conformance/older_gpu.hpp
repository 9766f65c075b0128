// Lets a real GPU stand in for an older one, so that the older one's instructions and limits are tested on
// hardware.
#pragma once

#include "cuda/driver.hpp"

namespace tilemul::conformance {

// It reports a compute capability that the architecture table does not list, so kernels are compiled to PTX
// for Ampere, which the driver then compiles for the GPU that is there.
class OlderGpu final : public cuda::Driver {
 public:
  cuda::Hardware hardware(int device) override {
    cuda::Hardware gpu = real_->hardware(device);
    gpu.compute_capability = 81;
    gpu.shared_bytes_per_block = gpu.architecture().shared_bytes_per_block;
    return gpu;
  }

  int device_count() override { return real_->device_count(); }
  cuda::KernelHandle load(int device, const std::string& image, const std::string& entry,
                          unsigned shared_bytes) override {
    return real_->load(device, image, entry, shared_bytes);
  }
  void encode(int device, const cuda::TensorMapSpec& spec, void* map) override {
    real_->encode(device, spec, map);
  }
  void launch(int device, cuda::KernelHandle kernel, const cuda::LaunchShape& shape, const void* parameters,
              std::size_t parameter_bytes, Stream stream) override {
    real_->launch(device, kernel, shape, parameters, parameter_bytes, stream);
  }
  void* allocate(int device, std::size_t bytes, Stream stream) override {
    return real_->allocate(device, bytes, stream);
  }
  void release(int device, void* memory, Stream stream) noexcept override {
    real_->release(device, memory, stream);
  }
  void copy(int device, void* to, const void* from, std::size_t bytes) override {
    real_->copy(device, to, from, bytes);
  }
  void wait(int device, Stream stream) override { real_->wait(device, stream); }

 private:
  std::shared_ptr<cuda::Driver> real_ = cuda::make_system_driver();
};

}  // namespace tilemul::conformance
