// Prints the little source that is not embedded: a struct of constants, a wgmma wrapper and an entry point.
// Only numbers and fixed words go into it, never a user's text.
#pragma once

#include "cuda/compiler.hpp"
#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {

[[nodiscard]] Program multiply_program(const KernelConfig& config, const Blueprint& blueprint);
[[nodiscard]] Program finish_program(const device::Formula& formula);
[[nodiscard]] Program repack_program(int element_bytes);

}  // namespace tilemul::cuda
