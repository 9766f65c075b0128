// From the views of an epilogue program's arguments and results to its part of a Description.
#pragma once

#include "core/describe_view.hpp"
#include "core/epilogue_program.hpp"
#include "core/shapes.hpp"

namespace tilemul {

[[nodiscard]] inline AxisRoles roles_of(const ProductShape& shape) {
  return {shape.batch.size(), shape.has_rows, shape.has_columns};
}

// The shape of each array that the program stores, in order.
[[nodiscard]] std::vector<Axes> output_shapes(const ProductShape& shape, const EpilogueProgram& program);

// Also describes `out`, which is the first of those arrays.
void describe_epilogue(Description& description, const ProductShape& shape, const MutableView& out,
                       const Options& options, Home home);

}  // namespace tilemul
