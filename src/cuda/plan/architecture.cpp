// The table.
#include "cuda/plan/architecture.hpp"

#include <algorithm>
#include <array>

namespace tilemul::cuda {
namespace {

using enum TensorCores;

constexpr int large_shared_bytes = 227 << 10;
constexpr int medium_shared_bytes = 163 << 10;
constexpr int small_shared_bytes = 99 << 10;

constexpr std::array<Architecture, 11> listed{{
    {80, "sm_80", medium_shared_bytes, mma_sync, false, false, 1024, 64, 64},       // A100, A30
    {86, "sm_86", small_shared_bytes, mma_sync, false, false, 512, 128, 2},         // A10, A40, RTX 30
    {87, "sm_87", medium_shared_bytes, mma_sync, false, false, 1024, 128, 2},       // Orin
    {89, "sm_89", small_shared_bytes, mma_sync, true, false, 512, 128, 2},          // L4, L40, RTX 40
    {90, "sm_90a", large_shared_bytes, wgmma, true, true, 1280, 128, 128},          // H100, H200
    {100, "sm_100", large_shared_bytes, tensor_memory, true, true, 1024, 128, 64},  // B200
    {101, "sm_101", large_shared_bytes, tensor_memory, true, true, 1024, 128, 2},   // Thor, before CUDA 13
    {103, "sm_103", large_shared_bytes, tensor_memory, true, true, 1024, 128, 2},   // B300
    {110, "sm_110", large_shared_bytes, tensor_memory, true, true, 1024, 128, 2},   // Thor
    {120, "sm_120", small_shared_bytes, mma_sync, true, true, 512, 128, 2},         // RTX 50
    {121, "sm_121", small_shared_bytes, mma_sync, true, true, 512, 128, 2},         // GB10
}};

constexpr Architecture unlisted_ampere{80, "compute_80", small_shared_bytes, mma_sync, false, false, 512, 128,
                                       2};
constexpr Architecture unlisted_newer{90, "compute_90", small_shared_bytes, mma_sync, true, true, 512, 128,
                                      2};

}  // namespace

const Architecture* find_architecture(int compute_capability) {
  const auto* const found = std::ranges::find(listed, compute_capability, &Architecture::compute_capability);
  if (found != listed.end()) return found;
  if (compute_capability < unlisted_ampere.compute_capability) return nullptr;
  return compute_capability < unlisted_newer.compute_capability ? &unlisted_ampere : &unlisted_newer;
}

std::string_view portable_target(std::string_view target) {
  const auto* const found = std::ranges::find(listed, target, &Architecture::target);
  const bool is_newer =
      found != listed.end() && found->compute_capability > unlisted_newer.compute_capability;
  return is_newer ? unlisted_newer.target : target;
}

}  // namespace tilemul::cuda
