// The steps of the loss, other than its multiplies, on NVIDIA GPUs.
#pragma once

#include "cuda/driver/kernel_store.hpp"
#include "loss/job.hpp"

namespace tilemul::cuda {

// Waits for whatever has to be compiled.
[[nodiscard]] Step loss_step(const loss::Job& job, Driver& driver, KernelStore& store, const Hardware& gpu,
                             const Settings& settings);

}  // namespace tilemul::cuda
