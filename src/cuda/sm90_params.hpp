// The Hopper kernel's parameters: its tensor maps, and what its loaders read.
#pragma once

#include "cuda/bound_panel.hpp"

namespace tilemul::cuda {

// All but `work` and `partials`.
void fill_sm90_params(const BoundPanel& bound, const BoundInput& a, const BoundInput& b,
                      device::sm90::Params& params);

}  // namespace tilemul::cuda
