// The sm120 family: the sm80 kernel, with TMA and the block-scaled mma.sync.
#pragma once

#include "cuda/sm80/host/traits.hpp"

namespace tilemul::cuda::sm120 {

extern const KernelFamily family;

// Fills in the kernel's parameters and launches it.
[[nodiscard]] decltype(GemmKernel::launch) launcher_of(const device::sm80::Constants& kernel);

}  // namespace tilemul::cuda::sm120
