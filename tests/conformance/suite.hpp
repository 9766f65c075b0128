// One suite for every back end. An executable names its targets, and each test is registered once for each,
// as <target>.<test>. So --gtest_filter='cuda.*' picks a device, and 'cuda.small_*' its small tier.
#pragma once

#include <vector>

#include "conformance/harness/target.hpp"

namespace tilemul::conformance {

// The body of main(). Beside GoogleTest's flags it takes --workers=N: how many GPU cases to run at once, by
// default one for each hardware thread, up to 32.
[[nodiscard]] int run_suite(int argc, char** argv, const std::vector<Target>& targets);

}  // namespace tilemul::conformance
