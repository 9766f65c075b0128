// The step of Backend::requantize().
#pragma once

#include "core/backend.hpp"
#include "cuda/driver/kernel_store.hpp"

namespace tilemul::cuda {

[[nodiscard]] Step requantize_step(const Packed& weights, const Scaled& result, Driver& driver,
                                   KernelStore& store, const Hardware& gpu, const Settings& settings);

}  // namespace tilemul::cuda
