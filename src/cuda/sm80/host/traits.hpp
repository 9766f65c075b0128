// Everything that follows from a config of the sm80 family: warps, shared memory, the device's constants.
#pragma once

#include "cuda/common/host/bound_panel.hpp"
#include "cuda/sm80/device/interface.cuh"

namespace tilemul::cuda::sm80 {

extern const KernelFamily family;

inline constexpr std::string_view multistage = "sm80";  // Its one schedule.

// What the sm120 family adds to this one's kernel.
struct Features {
  bool tma = false;
  bool scaled_mma = false;
};

struct KernelTraits {
  std::string_view refusal{};  // If not empty, why the config cannot serve the task; the rest is then unset.
  device::sm80::Constants constants{};
  int shared_bytes = 0;
};

[[nodiscard]] LoweringRules lowering_rules(const Hardware& hardware);

// Of a stage, along K.
[[nodiscard]] int least_depth_bytes(const Task& task, const KernelConfig& config);

[[nodiscard]] KernelTraits traits_of(const Task& task, const KernelConfig& config, Features features = {});

[[nodiscard]] double estimate_seconds(const Task& task, const KernelConfig& config,
                                      const KernelTraits& traits);

// Its candidates are few enough to price them all for every task.
[[nodiscard]] Ranking rank_tiles(const Task& task, std::string_view schedule, Features features);

// All but its launch. `header` has the device code, and `params` names the type of its parameters.
[[nodiscard]] GemmKernel kernel_of(const Task& task, const KernelConfig& config, const KernelTraits& traits,
                                   std::string_view header, std::string_view params);

[[nodiscard]] device::sm80::Params params_of(const BoundPanel& bound);

}  // namespace tilemul::cuda::sm80
