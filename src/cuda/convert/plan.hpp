// Which kernel runs a conversion's job, and its source. Makes no driver call.
#pragma once

#include <optional>

#include "cuda/compiler.hpp"
#include "cuda/device/convert/interface.cuh"
#include "cuda/plan/architecture.hpp"
#include "formats/converter.hpp"

namespace tilemul::cuda {

struct ConversionPlan {
  device::convert::Kernel kernel;
  device::convert::KernelParams params;  // For a launch of all tiles.
  std::uint64_t tiles;
};

[[nodiscard]] ConversionPlan plan_step(const formats::Job& job);

// Nothing if a block is more than the threads of a cluster can hold.
[[nodiscard]] std::optional<ConversionPlan> plan_one_pass(const formats::Job& job,
                                                          const Architecture& architecture);

[[nodiscard]] int blocks_per_sm(const device::convert::Kernel& kernel, const Architecture& architecture);

[[nodiscard]] Program conversion_program(const device::convert::Kernel& kernel,
                                         const Architecture& architecture);

}  // namespace tilemul::cuda
