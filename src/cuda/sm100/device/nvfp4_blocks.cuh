// NVFP4 stores two blocks in each unit, one in its even bytes and one in its odd. The tensor cores take a
// block from eight consecutive bytes, so the issuer's warpgroup separates them in each stage. The order
// within a block does not matter, since it is the same in both operands.
#pragma once

#include "cuda/ptx/math.cuh"
#include "cuda/ptx/memory.cuh"
#include "cuda/ptx/thread.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/sm100/device/interface.cuh"

namespace tilemul::device::sm100 {

template <const Constants& kernel>
__forceinline__ void separate_blocks(uint32 stage) {
  constexpr int pass_bytes = warpgroup_threads * unit_bytes;
  constexpr int passes = kernel.left_scales.offset_bytes / pass_bytes;
  static_assert(kernel.left_scales.offset_bytes % pass_bytes == 0);
  constexpr uint32 even = 0x6420;
  constexpr uint32 odd = 0x7531;
  constexpr int together = 4;
  using Unit = Vector<uint32, 4>;
  const uint32 own = stage + ptx::thread_index() % warpgroup_threads * unit_bytes;
#pragma unroll
  for (int first = 0; first < passes; first += together) {
    Unit units[together];
#pragma unroll
    for (int i = 0; i < least(together, passes - first); ++i)
      units[i] = ptx::load_shared<Unit>(own + (first + i) * pass_bytes);
#pragma unroll
    for (int i = 0; i < least(together, passes - first); ++i) {
      const uint32(&words)[4] = units[i].values;
      ptx::store_shared(
          own + (first + i) * pass_bytes,
          Unit{{ptx::pick_bytes(words[0], words[1], even), ptx::pick_bytes(words[2], words[3], even),
                ptx::pick_bytes(words[0], words[1], odd), ptx::pick_bytes(words[2], words[3], odd)}});
    }
  }
  ptx::fence_shared_for_tma();
  // The consumers have the barriers before this one.
  ptx::sync_named(2 + kernel.consumers, warpgroup_threads);
}

}  // namespace tilemul::device::sm100
