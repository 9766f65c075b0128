// The epilogue's part of the Hopper kernel's constants, and what it costs.
#pragma once

#include "cuda/sm90/host/traits.hpp"

namespace tilemul::cuda::sm90 {

// Steps of traits_of(), in their order. The second returns why it refuses, or nothing.
[[nodiscard]] device::EpilogueConfig with_access_patterns(const Task& task, bool swapped);
[[nodiscard]] std::string_view lay_out_epilogue(const Task& task, const KernelConfig& config,
                                                device::sm90::Constants& kernel);
void send_sources_through_pipeline(const Task& task, const KernelConfig& config,
                                   device::sm90::Constants& kernel);

// What the vectors occupy during the mainloop.
[[nodiscard]] int prefetch_registers(const device::sm90::Constants& kernel);

// What a consumer needs besides its accumulators, in the epilogue.
[[nodiscard]] int epilogue_registers(const Task& task, const device::sm90::Constants& kernel);

// The instructions that the epilogue adds to a plain TMA store, in units of one activation.
[[nodiscard]] double epilogue_effort(const Task& task, const device::sm90::Constants& kernel);

}  // namespace tilemul::cuda::sm90
