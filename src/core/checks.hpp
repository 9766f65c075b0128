// The rules that a Problem and its Arguments must meet, whether describe() or the caller made them. None of
// these allocates unless it fails.
#pragma once

#include "tilemul/problem.hpp"

namespace tilemul {

// Which dtypes go together, and with which epilogue.
void check_types(const Problem& problem);

// All of the rules that need no pointer, check_types() among them.
void check_problem(const Problem& problem);

// For a problem that has passed: pointers, scalars, and what `out` may share memory with.
void check_arguments(const Problem& problem, const Arguments& arguments);

}  // namespace tilemul
