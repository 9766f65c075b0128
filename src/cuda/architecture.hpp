// What each generation of NVIDIA GPUs can do. Nothing else on the host looks at a compute capability.
#pragma once

#include <array>
#include <string_view>
#include <vector>

namespace tilemul::cuda {

struct KernelFamily;

// The tensor cores' own instruction. Each of these GPUs also runs mma.sync, but only Ampere, Ada and 12.x
// at full speed.
enum class TensorCores : unsigned char { mma_sync, wgmma, tensor_memory };

struct Architecture {
  int compute_capability = 0;  // Major times ten, plus minor.
  // For NVRTC. A "compute_" target gives PTX, which the driver compiles for the GPU that it finds.
  std::string_view target;
  std::array<const KernelFamily*, 2> families{};  // In order of preference, and then nulls.
  int shared_bytes_per_block = 0;
  TensorCores tensor_cores = TensorCores::mma_sync;
  bool has_float8 = false;
  bool has_dependent_launch = false;
  // Multiply-adds for each SM and cycle, roughly. They only weigh arithmetic against memory.
  int half_precision_rate = 0;  // Through mma.sync.
  int float32_rate = 0;
  int float64_rate = 0;
  // Roughly the bytes that L2 gives each SM in a cycle while all of them ask. It is 0 for Hopper, where the
  // constants of the cost models are fitted, and so include it.
  int l2_rate = 0;
  bool has_scaled_mma = false;  // The block-scaled mma.sync.
  bool lacks_tcgen05_int8 = false;

  [[nodiscard]] bool has_tma() const { return has_dependent_launch; }  // Hopper brought both.
};

// Null before Ampere. A GPU that is not listed gets PTX. It is taken to have the tensor cores of its major
// version, and otherwise the least that any of its elders has.
[[nodiscard]] const Architecture* find_architecture(int compute_capability);

// The families of all rows, each once.
[[nodiscard]] const std::vector<const KernelFamily*>& all_families();

// `reported` follows from the driver's memory clock and bus width, which not every driver gets right.
[[nodiscard]] double memory_bytes_per_second(int compute_capability, int sm_count, double reported);

// What to compile for when NVRTC is too old to know a listed target.
[[nodiscard]] std::string_view ptx_target(std::string_view target);

}  // namespace tilemul::cuda
