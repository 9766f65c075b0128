// Everything that follows from a config of the sm80 family: warps, shared memory, the device's constants.
#pragma once

#include "cuda/common/host/family.hpp"
#include "cuda/sm80/device/interface.cuh"

namespace tilemul::cuda::sm80 {

extern const KernelFamily family;

inline constexpr std::string_view multistage = "sm80";  // Its one schedule.

struct KernelTraits {
  std::string_view refusal{};  // If not empty, why the config cannot serve the task; the rest is then unset.
  device::sm80::Constants constants{};
  int shared_bytes = 0;
};

// Of a stage, along K.
[[nodiscard]] int least_depth_bytes(const Task& task, const KernelConfig& config);

[[nodiscard]] KernelTraits traits_of(const Task& task, const KernelConfig& config);

[[nodiscard]] double estimate_seconds(const Task& task, const KernelConfig& config,
                                      const KernelTraits& traits);

// Its candidates are few enough to price them all for every task.
[[nodiscard]] Ranking rank(const Task& task, Search search);

[[nodiscard]] Program program_of(const KernelConfig& config, const KernelTraits& traits,
                                 const EpilogueCode& code);

}  // namespace tilemul::cuda::sm80
