// An activation's backward pass as an Expression, for the epilogue of the multiply that makes its gradient.
#pragma once

#include "tilemul/epilogue.hpp"

namespace tilemul::layers {

// The gradient of x, given that of activate(activation, x, layout). Slopes at kinks are those of PyTorch's
// relu and clamp. What it shares with activate() is computed once in a program that has both.
[[nodiscard]] Expression activation_gradient(Activation activation, const Expression& x, GateLayout layout,
                                             const Expression& gradient);

}  // namespace tilemul::layers
