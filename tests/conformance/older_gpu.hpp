// Lets a real GPU stand in for an older one, so that the older one's instructions and limits are tested on
// hardware.
#pragma once

#include "unit/cuda/stand_ins.hpp"

namespace tilemul::conformance {

// It reports a compute capability that the architecture table does not list, so kernels are compiled to PTX
// for Ampere, which the driver then compiles for the GPU that is there.
class OlderGpu final : public test::ForwardingDriver {
 public:
  OlderGpu() : ForwardingDriver(cuda::make_system_driver()) {}

  cuda::Hardware hardware(int device) override {
    cuda::Hardware gpu = ForwardingDriver::hardware(device);
    gpu.compute_capability = 81;
    gpu.shared_bytes_per_block = gpu.architecture().shared_bytes_per_block;
    return gpu;
  }
};

}  // namespace tilemul::conformance
