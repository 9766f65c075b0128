// Elements to doubles and back. A double holds every element of every dtype exactly. This is written from the
// formats' definitions and shares nothing with any kernel, so that a mistake there is not repeated here.
#pragma once

#include <cstddef>
#include <span>

#include "tilemul/dtype.hpp"

namespace tilemul::reference {

// The nearest value of `dtype`, ties to even. Floats overflow to infinity, and integers clamp.
[[nodiscard]] double round_to(DType dtype, double value);

[[nodiscard]] double decode(DType dtype, const std::byte* element);
void decode(DType dtype, const std::byte* elements, std::span<double> values);

// Stores round_to(dtype, value).
void encode(DType dtype, double value, std::byte* element);

}  // namespace tilemul::reference
