// What an epilogue program stores for a product with no elements: its reductions of nothing, and the scales
// of blocks that span the empty axis.
#pragma once

#include "core/backend.hpp"

namespace tilemul::runtime {

// For a request that has_empty_result(). There are no steps unless it has a program.
[[nodiscard]] Steps empty_product_steps(Backend& backend, const Request& request);

}  // namespace tilemul::runtime
