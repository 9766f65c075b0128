// Structs of constants as source text: designated initialisers, so that the compiler checks every name.
#pragma once

#include <string>

#include "cuda/device/sm80/interface.cuh"
#include "cuda/device/sm90/interface.cuh"

namespace tilemul::cuda {

[[nodiscard]] std::string print(const device::Formula& formula);
[[nodiscard]] std::string print(const device::Repacking& repacking);
[[nodiscard]] std::string print(const device::sm80::Constants& kernel);
[[nodiscard]] std::string print(const device::sm90::Constants& kernel);

}  // namespace tilemul::cuda
