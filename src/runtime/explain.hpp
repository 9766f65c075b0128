// explain(), for any back end.
#pragma once

#include "core/backend.hpp"

namespace tilemul::runtime {

// `forced` is the `kernel` option.
[[nodiscard]] Explanation explain(Backend& backend, const Request& whole, std::string_view forced);

}  // namespace tilemul::runtime
