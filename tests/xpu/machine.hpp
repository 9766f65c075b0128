// What this machine's first OpenCL device lets the tests do.
#pragma once

#include <string>

#include "xpu/opencl_context.hpp"

namespace tilemul::xpu {

// Each is the reason, or empty if there is none.
[[nodiscard]] std::string why_no_device();
[[nodiscard]] std::string why_no_emulation();

// The text of built_ins.cl.
[[nodiscard]] std::string emulated_built_ins();

[[nodiscard]] inline const OpenClContext& opencl_context_of(Device device) {
  return dynamic_cast<const OpenClContext&>(context_of(device));
}

}  // namespace tilemul::xpu
