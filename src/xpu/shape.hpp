// From a Problem and its Arguments to what the kernel is told (device/interface.h).
#pragma once

#include <array>

#include "tilemul/problem.hpp"
#include "xpu/device/interface.h"

namespace tilemul::xpu {

// All but the regions and the depth of the matrix engine, which engine.hpp adds.
[[nodiscard]] device::Shape shape_of(const Problem& problem);

// By ArrayIndex. Those of arrays that the shape lacks are null.
using Addresses = std::array<const void*, device::array_count>;
[[nodiscard]] Addresses addresses_of(const device::Shape& shape, const Arguments& arguments);

[[nodiscard]] constexpr int part_of(int side, device::Part part) { return side * device::part_count + part; }

[[nodiscard]] inline bool has(const device::Shape& shape, int array) {
  return shape.arrays[array].element_bytes != 0;
}

[[nodiscard]] inline bool is_gated(const device::Shape& shape) { return shape.activation >= device::swiglu; }

}  // namespace tilemul::xpu
