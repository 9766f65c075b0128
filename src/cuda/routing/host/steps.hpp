// The steps of a mixture of experts, other than its multiplies, on NVIDIA GPUs.
#pragma once

#include "cuda/driver/kernel_store.hpp"
#include "routing/job.hpp"

namespace tilemul::cuda {

// Null for a sort_and_quantize that would not gain.
// Waits for whatever has to be compiled.
[[nodiscard]] Step routing_step(const routing::Job& job, Driver& driver, KernelStore& store,
                                const Hardware& gpu, const Settings& settings);

// For the passes of routing/tiles.hpp.
[[nodiscard]] Step tiles_step(const routing::Job& job, Driver& driver, KernelStore& store,
                              const Hardware& gpu, const Settings& settings);

}  // namespace tilemul::cuda
