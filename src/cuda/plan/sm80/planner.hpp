// Ranks the portable family's kernels. Its menu is short enough to price whole for every task.
#pragma once

#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda::sm80 {

[[nodiscard]] double estimate_seconds(const Task& task, const KernelConfig& config,
                                      const Blueprint& blueprint);

[[nodiscard]] Ranking rank(const Task& task);

}  // namespace tilemul::cuda::sm80
