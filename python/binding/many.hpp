// tilemul.matmul_many().
#pragma once

#include "framework.hpp"

namespace tilemul::python {

// Each of `pairs` is (a, b), or (a, b, keywords) with a dict that adds to and overrides the shared keywords.
[[nodiscard]] nb::list matmul_many(nb::handle pairs, const nb::kwargs& shared);

}  // namespace tilemul::python
