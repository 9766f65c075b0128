// Everything that follows from a KernelConfig of the portable family.
#pragma once

#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda::sm80 {

[[nodiscard]] Blueprint derive(const Task& task, const KernelConfig& config);

}  // namespace tilemul::cuda::sm80
