// A layer's plan is built once, and runs on any arrays of the same form. So it is built over views whose
// addresses are relocatable, as a linker's are: each names a region, and an offset from that region's base.
// Such a view is sliced, transposed and described like any other, and is never dereferenced.
#pragma once

#include <cstdint>

#include "core/steps.hpp"

namespace tilemul::layers {

// Region 0 is the workspace. Region i + 1 is the call's array i, whose base is in slot i of the frame. Every
// base is a multiple of 16, so a relocatable address is as aligned as the one that it stands for.
inline constexpr int region_bits = 52;
// Addresses start half way through their region, since strides may be negative.
inline constexpr std::uintptr_t region_middle = std::uintptr_t{1} << (region_bits - 1);

[[nodiscard]] inline void* relocatable(std::size_t region, std::size_t offset_bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>((region << region_bits) + region_middle + offset_bytes);
}

// The address in one run. Null stays null.
[[nodiscard]] inline void* relocated(const Frame& frame, const void* address) {
  if (address == nullptr) return nullptr;
  const auto bits = reinterpret_cast<std::uintptr_t>(address);
  const std::size_t region = bits >> region_bits;
  const void* const base = region == 0 ? frame.workspace : frame.slots[static_cast<int>(region) - 1];
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(base) + bits - (region << region_bits) -
                                 region_middle);
}

}  // namespace tilemul::layers
