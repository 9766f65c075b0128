// What the suite is run on: a device, and for the CPU an instruction set.
#pragma once

#include <cstdint>
#include <string>

#include "tilemul/device.hpp"

namespace tilemul::conformance {

enum class Effort : std::uint8_t {
  small,  // Only the small tier: few kernels on small shapes, for a simulator.
  full,
};

struct Target {
  std::string name;
  Device device;
  std::string isa = "auto";  // The `cpu.isa` setting.
  Effort effort = Effort::full;
  std::int64_t largest_swept_m = 8192;  // Up to which the planner's every change of kernel is tried.
  bool denies_matrix_engine = false;    // On xpu: only the plain kernel is chosen.
  // Why this machine cannot run it, if so. Its tests are then left out, and counted aloud.
  std::string absence{};
};

}  // namespace tilemul::conformance
