// Integer votes, reductions and counters. All lanes of a warp must call the first two.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device::ptx {

// A bit for each lane in which it holds.
__forceinline__ uint32 ballot(bool condition) { return __ballot_sync(0xffffffffU, condition); }

__forceinline__ uint32 warp_maximum(uint32 value) {
  uint32 maximum;
  asm volatile("redux.sync.max.u32 %0, %1, 0xffffffff;" : "=r"(maximum) : "r"(value));
  return maximum;
}

__forceinline__ uint32 count_bits(uint32 bits) { return static_cast<uint32>(__popc(bits)); }

// Atomic.
__forceinline__ void add_shared(uint32 address, uint32 value) {
  asm volatile("red.shared.add.u32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

}  // namespace tilemul::device::ptx
