// Everything that follows from a config of the Hopper family: registers, shared memory, the device's
// constants.
#pragma once

#include <string_view>

#include "cuda/common/host/family.hpp"
#include "cuda/sm90/device/interface.cuh"

namespace tilemul::cuda::sm90 {

extern const KernelFamily family;

inline constexpr std::string_view cooperative = "sm90_cooperative";
inline constexpr std::string_view pingpong = "sm90_pingpong";

// What an operand in shared memory is loaded from.
struct OperandSource {
  bool is_b = false;
  bool is_positions = false;
  int half = 0;
};

struct KernelTraits {
  std::string_view refusal{};  // If not empty, why the config cannot serve the task; the rest is then unset.
  device::sm90::Constants constants{};
  std::array<OperandSource, device::sm90::max_operands> sources{};
  int threads = 0;
  int shared_bytes = 0;
};

[[nodiscard]] inline bool suits_wgmma(const Task& task) {
  return task.hardware.architecture().tensor_cores == TensorCores::wgmma && !task.is_true_float32 &&
         task.epilogue.sum != DType::float64;
}

[[nodiscard]] KernelTraits traits_of(const Task& task, const KernelConfig& config);

// Three of its steps. Each returns why it refuses, or nothing.
[[nodiscard]] std::string_view lay_out_stage(const Task& task, const KernelConfig& config,
                                             KernelTraits& traits);
[[nodiscard]] std::string_view lay_out_shared_memory(const Task& task, const KernelConfig& config,
                                                     KernelTraits& traits);
[[nodiscard]] std::string_view assign_registers(const Task& task, KernelTraits& traits);

// The least that the producer and the loaders need.
[[nodiscard]] int producer_registers(const device::sm90::Constants& kernel);

// As in EntryPoint.
[[nodiscard]] std::string definition_of(const device::sm90::Constants& kernel);

// As in GemmKernel.
[[nodiscard]] Spans spans_of(const Task& task, const device::sm90::Constants& kernel);
[[nodiscard]] Program program_of(const KernelConfig& config, const KernelTraits& traits,
                                 const EpilogueCode& code);
[[nodiscard]] decltype(GemmKernel::launch) launcher_of(const KernelTraits& traits);

}  // namespace tilemul::cuda::sm90
