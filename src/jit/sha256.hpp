// SHA-256, as FIPS 180-4 defines it.
#pragma once

#include <string>
#include <string_view>

namespace tilemul::jit {

// In lower-case hexadecimal.
[[nodiscard]] std::string sha256(std::string_view message);

}  // namespace tilemul::jit
