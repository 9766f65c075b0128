// From a Problem to what the kernel is told (device/interface.h).
#pragma once

#include "core/format_table.hpp"
#include "core/steps.hpp"
#include "formats/job.hpp"
#include "xpu/device/interface.h"

namespace tilemul::xpu {

// All but the regions and the depth of the matrix engine, which engine.hpp adds, and the partial results of
// reductions, which steps.hpp adds.
[[nodiscard]] device::Shape shape_of(const Problem& problem);

// For quantize.cl.
[[nodiscard]] device::Shape quantizing_shape(const formats::Job& job);

[[nodiscard]] constexpr int part_of(int side, Part part) { return side * part_count + part; }

[[nodiscard]] inline bool has(const device::Shape& shape, int array) {
  return shape.arrays[array].element_bytes != 0;
}

[[nodiscard]] inline bool has_form(const device::Shape& shape, Grouping::Form form) {
  return shape.form == static_cast<int>(form);
}

// Of an Operand or an Array.
[[nodiscard]] DType type_of(const auto& array) { return static_cast<DType>(array.type); }

}  // namespace tilemul::xpu
