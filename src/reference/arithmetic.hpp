// The operations of an epilogue in fp64, each carrying the error that docs/reference/numerics.md allows a
// back end.
#pragma once

#include <span>

#include "core/epilogue_program.hpp"

namespace tilemul::reference {

// A back end's own figure, before its one rounding to the output's dtype, lies within `error` of `value`.
// NaN and infinite values must be matched exactly. An infinite error means that nothing is promised.
struct Bounded {
  double value = 0;
  double error = 0;
};

struct Arithmetic {
  double roundoff = 0x1p-24;  // The relative error of one operation. Any less means float64.
  // The keywords' terms may be added in any order, fused or not, as a vendor's library does. A program's
  // operations are rounded one by one, so exact operands decide every bit of a sum or a product.
  bool may_reorder = false;

  // Something that is read, in the type of the arithmetic.
  [[nodiscard]] Bounded convert(Bounded x) const;

  // Any operation that has operands. Those that it lacks are ignored.
  [[nodiscard]] Bounded apply(const EpilogueProgram::Instruction& instruction, Bounded x, Bounded y,
                              Bounded z) const;

  // A sum, max or logsumexp, in any order.
  [[nodiscard]] Bounded reduce(ResultForm::Kind kind, std::span<const Bounded> terms) const;
};

}  // namespace tilemul::reference
