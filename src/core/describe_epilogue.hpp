// From the views of an epilogue program's arguments and results to its part of a Description.
#pragma once

#include "core/describe_view.hpp"
#include "core/epilogue_program.hpp"
#include "core/shapes.hpp"

namespace tilemul {

[[nodiscard]] inline AxisRoles roles_of(const ProductShape& shape) {
  return {shape.batch.size(), shape.has_rows, shape.has_columns};
}

// Turns strides over all of an array's columns into strides over the first halves of its pairs.
void pair_columns(Layout& layout, std::int64_t pairs, GateLayout gate_layout);

// Its inverse: the layout by which all of an array's columns are counted in order.
[[nodiscard]] Layout unpaired(Layout layout, std::int64_t pairs, Pairing pairing);

// Of a matrix or a quantised result's data, with the Problem's batch axes and its columns unpaired.
[[nodiscard]] Axes stored_shape(const Problem& problem, const EpilogueProgram::Result& result);

// The shape of each array that the program stores, in order.
[[nodiscard]] std::vector<Axes> output_shapes(const ProductShape& shape, const EpilogueProgram& program);

// Also describes `out`, which is the first of those arrays.
void describe_epilogue(Description& description, const ProductShape& shape, const MutableView& out,
                       const Options& options, Home home);

}  // namespace tilemul
