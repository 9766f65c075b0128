// The rules that a Problem and its Arguments must meet, whether describe() or the caller made them. None of
// these allocates unless it fails.
#pragma once

#include "core/arrays.hpp"
#include "core/dtype_set.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {

// All of the rules that need no pointer.
void check_problem(const Problem& problem);

// Its two halves, for a caller that needs the list again. A list can be made once the first has passed.
void check_structure(const Problem& problem);
void check_arrays(const Problem& problem, const ProblemArrays& arrays);

// For a problem that has passed: pointers, scalars, and what `out` may share memory with.
void check_arguments(const Problem& problem, std::span<const ProblemArray> arrays, Slots slots);

// What the slots cannot show: how many arguments an epilogue program has, and which are numbers.
void check_epilogue_arguments(const Problem& problem, const Arguments& arguments);

// For a multiply and a layer alike.
void check_shape(ArrayName subject, const Axes& shape);  // No extent is negative.
void check_gate_layout(GateLayout layout, Activation activation);

// The parts of check_problem().
void check_device(Device device);
void check_types(const Problem& problem);  // Which operands go together, and with which epilogue.
void check_grouping(const Problem& problem);
void check_epilogue(const Problem& problem, const DTypeSet& storable);
void check_addresses(const Problem& problem, const ProblemArray& array);
void check_span(ArrayName subject, const Footprint& footprint);

// That each element of a result has its own address, and that the result avoids another array. `note` ends
// the message.
void check_distinct(ArrayName result, const Footprint& footprint);
void check_apart(ArrayName result, const Footprint& footprint, ArrayName subject, const Footprint& other,
                 const char* note = "");

// `dtype` is that of the operand's Layout. A Packed or Sparse `is_transposed` if its rows are columns there.
void check_encoding(const char* subject, DType dtype, const Encoding& encoding, bool is_transposed = false);

[[noreturn]] void refuse_malformed(ArrayName subject, const char* rule);

// For what describe() never produces.
inline void require_well_formed(bool holds, ArrayName subject, const char* rule) {
  if (!holds) refuse_malformed(subject, rule);
}

}  // namespace tilemul
