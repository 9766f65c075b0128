// Elements to doubles and back. A double holds every element exactly, and any index in use. This is written
// from the formats' definitions and shares nothing with any kernel, so that a mistake there is not repeated
// here.
#pragma once

#include <cstddef>
#include <span>

#include "tilemul/dtype.hpp"

namespace tilemul::reference {

// The nearest value of `dtype`, ties to even. Integers and FP8 clamp, and wider floats overflow to infinity.
[[nodiscard]] double round_to(DType dtype, double value);

[[nodiscard]] double decode(DType dtype, const std::byte* element);
void decode(DType dtype, const std::byte* elements, std::span<double> values);

// Stores round_to(dtype, value).
void encode(DType dtype, double value, std::byte* element);

}  // namespace tilemul::reference
