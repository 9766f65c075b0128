// Who a thread is, and how threads, blocks and kernels wait for each other. Grids have one axis.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device::ptx {

__forceinline__ uint32 thread_index() { return threadIdx.x; }
__forceinline__ uint32 block_index() { return blockIdx.x; }
__forceinline__ uint32 block_count() { return gridDim.x; }

// The value that `lane` holds. All lanes must call it, and each may name another.
__forceinline__ uint32 shuffle(uint32 value, int lane) { return __shfl_sync(0xffffffffU, value, lane); }

// Whether it holds in any lane. All lanes must call it.
__forceinline__ bool any_lane(bool condition) { return __any_sync(0xffffffffU, condition) != 0; }

// True in one lane of the warp, the same one every time. All lanes must call it.
__forceinline__ bool elect_one() {
  uint32 elected;
  // SentryWard takes an operand without a percent sign for a symbol.
  asm volatile("{ .reg .pred %%won; elect.sync _|%%won, 0xffffffff; selp.u32 %0, 1, 0, %%won; }"
               : "=r"(elected));
  return elected != 0;
}

__forceinline__ void sync_warp() { __syncwarp(); }
__forceinline__ void sync_block() { __syncthreads(); }

// Barrier 0 is sync_block()'s.
__forceinline__ void sync_named(uint32 barrier, uint32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Orders only what fence_barrier_init() has published.
__forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// A whole warpgroup calls these. Growing blocks until other warpgroups have shrunk enough.
template <int registers>
__forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
__forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

// Dependent launch: a thread may touch global memory only after this wait, or after synchronising with a
// thread that has passed it. Before Hopper, kernels never overlap.
__forceinline__ void wait_for_previous_kernel() {
  if constexpr (__CUDA_ARCH__ >= 900) asm volatile("griddepcontrol.wait;" ::: "memory");
}

__forceinline__ void let_next_kernel_start() {
  if constexpr (__CUDA_ARCH__ >= 900) asm volatile("griddepcontrol.launch_dependents;");
}

}  // namespace tilemul::device::ptx
