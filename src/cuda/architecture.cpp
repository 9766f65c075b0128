// The table.
#include "cuda/architecture.hpp"

#include <algorithm>
#include <array>

namespace tilemul::cuda {

// clang-format off
namespace sm80 { extern const KernelFamily family; }
namespace sm90 { extern const KernelFamily family; }
namespace sm100 { extern const KernelFamily family; }
namespace sm120 { extern const KernelFamily family; }

namespace {

using enum TensorCores;

constexpr int kib = 1 << 10;

constexpr auto listed = std::to_array<Architecture>({
    {80,  "sm_80",   {&sm80::family},                 163 * kib, mma_sync,      false, false, 1024, 64,  64,  32},  // A100, A30
    {86,  "sm_86",   {&sm80::family},                 99 * kib,  mma_sync,      false, false, 512,  128, 2,   16},  // A10, A40, RTX 30
    {87,  "sm_87",   {&sm80::family},                 163 * kib, mma_sync,      false, false, 1024, 128, 2,   16},  // Orin
    {89,  "sm_89",   {&sm80::family},                 99 * kib,  mma_sync,      true,  false, 512,  128, 2,   16},  // L4, L40, RTX 40
    {90,  "sm_90a",  {&sm90::family, &sm80::family},  227 * kib, wgmma,         true,  true,  1280, 128, 128, 0},   // H100, H200
    {100, "sm_100a", {&sm100::family, &sm80::family}, 227 * kib, tensor_memory, true,  true,  1024, 128, 64,  32},  // B200
    {101, "sm_101a", {&sm100::family, &sm80::family}, 227 * kib, tensor_memory, true,  true,  1024, 128, 2,   16},  // Thor, before CUDA 13
    {103, "sm_103a", {&sm100::family, &sm80::family}, 227 * kib, tensor_memory, true,  true,  1024, 128, 2,   32, false, true},  // B300
    {110, "sm_110a", {&sm100::family, &sm80::family}, 227 * kib, tensor_memory, true,  true,  1024, 128, 2,   16},  // Thor
    {120, "sm_120a", {&sm120::family, &sm80::family}, 99 * kib,  mma_sync,      true,  true,  512,  128, 2,   16, true},  // RTX 50
    {121, "sm_121a", {&sm120::family, &sm80::family}, 99 * kib,  mma_sync,      true,  true,  512,  128, 2,   16, true},  // GB10
});

constexpr Architecture unlisted_ampere   {80,  "compute_80", {&sm80::family}, 99 * kib,  mma_sync,      false, false, 512,  128, 2, 16};
constexpr Architecture unlisted_blackwell{100, "compute_90", {&sm80::family}, 227 * kib, tensor_memory, true,  true,  1024, 128, 2, 32};
constexpr Architecture unlisted_newer    {90,  "compute_90", {&sm80::family}, 99 * kib,  mma_sync,      true,  true,  512,  128, 2, 16};
// clang-format on

}  // namespace

const std::vector<const KernelFamily*>& all_families() {
  // Never destroyed, since a thread may still plan as the process exits.
  static const auto* const all = [] {
    std::vector<const KernelFamily*> families;
    for (const Architecture& row : listed) {
      for (const KernelFamily* family : row.families) {
        if (family != nullptr && std::ranges::count(families, family) == 0) families.push_back(family);
      }
    }
    return new std::vector(std::move(families));
  }();
  return *all;
}

const Architecture* find_architecture(int compute_capability) {
  const auto* const found = std::ranges::find(listed, compute_capability, &Architecture::compute_capability);
  if (found != listed.end()) return found;
  if (compute_capability < unlisted_ampere.compute_capability) return nullptr;
  if (const int major = compute_capability / 10; major == 10 || major == 11) return &unlisted_blackwell;
  return compute_capability < unlisted_newer.compute_capability ? &unlisted_ampere : &unlisted_newer;
}

double memory_bytes_per_second(int compute_capability, int sm_count, double reported) {
  // Orin's driver gives the wrong clock, and Thor's may give none. The datasheets of both have about this.
  constexpr double tegra_bytes_per_sm = 12.8e9;
  constexpr std::array tegras{87, 101, 110};
  const bool is_known = reported > 0 && std::ranges::count(tegras, compute_capability) == 0;
  return is_known ? reported : tegra_bytes_per_sm * sm_count;
}

std::string_view ptx_target(std::string_view target) {
  const auto* const found = std::ranges::find(listed, target, &Architecture::target);
  const bool is_newer =
      found != listed.end() && found->compute_capability > unlisted_newer.compute_capability;
  return is_newer ? unlisted_newer.target : target;
}

}  // namespace tilemul::cuda
