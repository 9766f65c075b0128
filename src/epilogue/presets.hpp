// The one epilogue of a multiply, however it was given. Back ends read this, and none of the keywords.
#pragma once

#include "core/epilogue_program.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {

// The caller's program, or else the one that bias, c, alpha, beta, activation, out_scale and row_weights
// stand for. Only the latter can have an integer result. It then uses no operation but add, multiply, fma,
// maximum and minimum, which are exact in int64, and the store saturates.
[[nodiscard]] EpilogueLayouts epilogue_of(const Problem& problem);

// The activation's function of the values before it.
[[nodiscard]] Expression activate(Activation activation, const Expression& x, GateLayout layout);

}  // namespace tilemul
