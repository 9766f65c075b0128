// The back end for Intel GPUs, through OpenCL.
#pragma once

#include <memory>
#include <string>

#include "core/backend.hpp"

namespace tilemul::xpu {

// Opens nothing until its first call. Tests pass OpenCL C that stands in for Intel's built-in functions, and
// every device then counts as having the matrix engine.
[[nodiscard]] std::unique_ptr<Backend> make_backend(std::string built_ins = {});

}  // namespace tilemul::xpu
