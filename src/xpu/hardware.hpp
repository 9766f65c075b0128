// What choosing and compiling a kernel needs to know of an OpenCL device.
#pragma once

#include <cstdint>
#include <string>

namespace tilemul::xpu {

struct Hardware {
  std::string model{};
  std::string driver{};  // Its versions, for the cache's key.
  bool is_intel_gpu = false;
  bool has_engine = false;  // DPAS on sub-groups of 16, and 2D block loads.
  bool has_float64 = false;
  std::int64_t compute_units = 1;
  std::int64_t work_group_items = 0;
  std::int64_t local_bytes = 0;
  std::uint32_t ip_version = 0;      // Intel's number for a GPU's architecture.
  std::string interface = "OpenCL";  // Or one of SYCL's back ends.
};

}  // namespace tilemul::xpu
