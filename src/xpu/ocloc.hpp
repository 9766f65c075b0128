// Intel's offline compiler, opened at first use. Level Zero takes no OpenCL C, and this makes SPIR-V of it.
#pragma once

#include <string>

#include "xpu/program.hpp"

namespace tilemul::xpu {

// Both fail as `unavailable` if it is not installed.
[[nodiscard]] std::string ocloc_version();
[[nodiscard]] std::string compile_to_spirv(const Program& program, const Hardware& hardware);

}  // namespace tilemul::xpu
