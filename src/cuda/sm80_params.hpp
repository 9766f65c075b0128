// The portable kernel's parameters: where its threads find each tensor.
#pragma once

#include "cuda/bound_panel.hpp"

namespace tilemul::cuda {

// All but `work` and `partials`.
[[nodiscard]] device::sm80::Params sm80_params(const BoundPanel& bound, const BoundInput& a,
                                               const BoundInput& b);

}  // namespace tilemul::cuda
