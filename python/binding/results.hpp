// The arrays that an epilogue program stores, as Python gives or gets them.
#pragma once

#include <vector>

#include "arrays.hpp"
#include "epilogue.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::python {

// The type of a result that the program does not cast, and that of a reduction.
struct ResultTypes {
  DType usual;
  DType real;
};

// One for each array, in the order of the library's. `shapes` are from result_shapes().
[[nodiscard]] std::vector<ArraySpec> result_arrays(const EpilogueProgram& program,
                                                   const std::vector<Axes>& shapes, ResultTypes types);

// Gathers arrays in that order into what the multiply returns.
[[nodiscard]] nb::object pack_results(const GivenEpilogue& epilogue, const std::vector<nb::object>& arrays);

// The inverse, for `out`.
[[nodiscard]] std::vector<nb::object> unpack_results(const GivenEpilogue& epilogue, nb::handle out);

}  // namespace tilemul::python
