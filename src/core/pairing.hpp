// An array that is twice as wide as a Problem's n, as the caller sees it and as the Problem does.
#pragma once

#include "core/epilogue_program.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {

// Turns strides over all of an array's columns into strides over the first halves of its pairs.
void pair_columns(Layout& layout, std::int64_t pairs, GateLayout gate_layout);

// Its inverse: the layout by which all of an array's columns are counted in order.
[[nodiscard]] Layout unpaired(Layout layout, std::int64_t pairs, Pairing pairing);

// Of a matrix or a quantised result's data, with the Problem's batch axes and its columns unpaired.
[[nodiscard]] Axes stored_shape(const Problem& problem, const EpilogueProgram::Result& result);

}  // namespace tilemul
