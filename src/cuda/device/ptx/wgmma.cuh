// Warpgroup matrix multiplies. They run behind the thread's back: between wgmma() and the wait that covers
// it, nothing may touch the accumulators or overwrite the operands.
#pragma once

#include "cuda/device/common/types.cuh"

namespace tilemul::device::ptx {

// One instruction: 64 rows by `columns`, 32 bytes deep in K. Only 16-bit operands can be MN-major.
struct MmaShape {
  Element input;
  int columns;
  bool left_mn_major;
  bool right_mn_major;
};

// sums = left * right^T + (accumulate ? sums : 0). The operands are shared-memory descriptors, and Sum is
// float, or int32 for int8. The instruction names each register, so the host prints the definition.
template <MmaShape shape, class Sum>
__forceinline__ void wgmma(Sum (&sums)[shape.columns / 2], uint64 left, uint64 right, bool accumulate);

__forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until all but this warp's newest `pending` groups are complete.
template <int pending>
__forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Keeps the compiler from moving a use of an accumulator across a fence or a wait.
__forceinline__ void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
__forceinline__ void pin(int32& sum) { asm volatile("" : "+r"(sum)::"memory"); }

}  // namespace tilemul::device::ptx

#include "cuda/device/ptx/generated.cuh"
