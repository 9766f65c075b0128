// The family for tensor memory. It extends Hopper's, whose constants, stages, epilogue and launch it shares.
#pragma once

#include "cuda/sm90/host/traits.hpp"

namespace tilemul::cuda::sm100 {

using sm90::KernelTraits;

extern const KernelFamily family;

inline constexpr std::string_view schedule = "sm100";

// Whether the tensor cores apply both operands' scales.
[[nodiscard]] bool is_block_scaled(const Task& task);

// Why no kernel of the family serves the task, or nothing.
[[nodiscard]] std::string_view check_task(const Task& task);

[[nodiscard]] KernelTraits traits_of(const Task& task, const KernelConfig& config);

[[nodiscard]] double estimate_seconds(const Task& task, const KernelConfig& config,
                                      const KernelTraits& traits);

// As in KernelFamily.
[[nodiscard]] Ranking rank(const Task& task, Search search);

}  // namespace tilemul::cuda::sm100
