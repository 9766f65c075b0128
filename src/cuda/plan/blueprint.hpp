// Everything that follows from a KernelConfig: registers, shared memory, the device's constants.
#pragma once

#include <string_view>

#include "cuda/device/sm90/interface.cuh"
#include "cuda/plan/config.hpp"
#include "cuda/plan/task.hpp"

namespace tilemul::cuda {

struct Blueprint {
  std::string_view refusal{};  // If not empty, why the config cannot serve the task; the rest is then unset.
  device::sm90::Constants constants{};
  std::array<int, device::sm90::max_planes> swizzle_bytes{};  // Of each plane.
  int threads = 0;
  int shared_bytes = 0;
};

[[nodiscard]] Blueprint derive(const Task& task, const KernelConfig& config);

}  // namespace tilemul::cuda
