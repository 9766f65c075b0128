// What this machine's first OpenCL device lets the tests do.
#pragma once

#include <string>

namespace tilemul::xpu {

// Each is the reason, or empty if there is none.
[[nodiscard]] std::string why_no_device();
[[nodiscard]] std::string why_no_emulation();

// The text of built_ins.cl.
[[nodiscard]] std::string emulated_built_ins();

}  // namespace tilemul::xpu
