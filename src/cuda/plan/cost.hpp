// The cost model: how long a config would take, from the time that each of the GPU's resources is busy.
#pragma once

#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {

[[nodiscard]] double estimate_seconds(const Task& task, const KernelConfig& config,
                                      const Blueprint& blueprint);

}  // namespace tilemul::cuda
