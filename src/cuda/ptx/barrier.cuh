// mbarriers: eight bytes of shared memory each. A phase ends when its arrivals and its expected bytes are all
// in, and the barrier then re-arms itself.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device::ptx {

__forceinline__ void init_barrier(uint32 barrier, uint32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Publishes this thread's init_barrier() calls to the cluster and to TMA.
__forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__forceinline__ void arrive(uint32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the barrier of the same address in block `rank` of the cluster, which may be this block.
__forceinline__ void arrive_in_block(uint32 barrier, uint32 rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

__forceinline__ void arrive_expecting(uint32 barrier, uint32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// The same in block `rank` of the cluster.
__forceinline__ void arrive_expecting_in_block(uint32 barrier, uint32 bytes, uint32 rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %2;"
      " mbarrier.arrive.expect_tx.shared::cluster.b64 _, [remote], %1; }" ::"r"(barrier),
      "r"(bytes), "r"(rank)
      : "memory");
}

// Returns once the barrier's current phase has a parity other than `parity`. A fresh barrier passes 1.
__forceinline__ void wait(uint32 barrier, uint32 parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      " @!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

}  // namespace tilemul::device::ptx
