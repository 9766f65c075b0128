// What the system's Driver does with libcuda that needs none of its own state.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/driver_abi.hpp"
#include "tilemul/device.hpp"

namespace tilemul::cuda {

[[nodiscard]] abi::Functions open_driver();

[[nodiscard]] std::string describe_result(const abi::Functions& api, abi::Result result);

// `doing` completes "the CUDA driver failed while".
void check(const abi::Functions& api, abi::Result result, const char* doing);

// Captures `work` in a graph, in the current context, and gives the seconds of each replay.
[[nodiscard]] std::vector<double> time_replays(const abi::Functions& api, int rounds,
                                               const std::function<void(Stream)>& work);

}  // namespace tilemul::cuda
