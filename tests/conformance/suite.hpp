// One suite for every back end. An executable names its targets, and each test is registered once for each,
// as <target>.<test>. So --gtest_filter='cuda.*' picks a device, and 'cuda.small_*' its small tier.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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
  std::string
      absence{};  // Why this machine cannot run it, if so. Its tests are then left out, and counted aloud.
};

// The body of main(). Beside GoogleTest's flags it takes --workers=N: how many GPU cases to run at once, by
// default one for each hardware thread, up to 32.
[[nodiscard]] int run_suite(int argc, char** argv, const std::vector<Target>& targets);

}  // namespace tilemul::conformance
