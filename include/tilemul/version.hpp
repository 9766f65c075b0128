// The version of the library that is linked.
#pragma once

#include <string_view>

namespace tilemul {

// "major.minor.patch".
[[nodiscard]] std::string_view version();

}  // namespace tilemul
