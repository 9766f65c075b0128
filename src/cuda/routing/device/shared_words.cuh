// An array of 32-bit words in shared memory, and a warp's sum.
#pragma once

#include "cuda/common/device/gpu.cuh"
#include "cuda/ptx/counting.cuh"
#include "cuda/ptx/thread.cuh"
#include "cuda/routing/device/interface.cuh"

namespace tilemul::device::moe {

struct SharedWords {
  uint32 address;

  __forceinline__ SharedWords from(uint32 index) const { return {address + 4 * index}; }
  __forceinline__ uint32 operator[](uint32 index) const {
    return ptx::load_shared<uint32>(address + 4 * index);
  }
  __forceinline__ void set(uint32 index, uint32 value) const {
    ptx::store_shared(address + 4 * index, value);
  }
  __forceinline__ void add(uint32 index, uint32 value) const { ptx::add_shared(address + 4 * index, value); }
};

__forceinline__ uint32 lane() { return ptx::thread_index() % warp_threads; }
__forceinline__ uint32 warp() { return ptx::thread_index() / warp_threads; }

// In a fixed tree, and the same in every lane.
__forceinline__ float warp_sum(float value) {
#pragma unroll
  for (uint32 distance = 1; distance < warp_threads; distance *= 2)
    value += ptx::float_from_bits(ptx::shuffle(ptx::bits_of(value), static_cast<int>(lane() ^ distance)));
  return value;
}

}  // namespace tilemul::device::moe
