// TMA. Every tensor map has four axes. Shared addresses are multiples of 128, and the innermost coordinate is
// a multiple of 16 bytes.
#pragma once

#include "cuda/common/device/types.cuh"

namespace tilemul::device::ptx {

// Where a box starts, innermost axis first.
struct Coordinates {
  int32 inner;
  int32 outer;
  int32 inner_batch;
  int32 outer_batch;
};

__forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Brings a box to L2, which is coherent. So this may come before the wait for the previous kernel.
__forceinline__ void prefetch_box(const TensorMap& map, Coordinates at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.inner), "r"(at.outer), "r"(at.inner_batch), "r"(at.outer_batch));
}

// The whole box counts towards the barrier's bytes, zero-filled parts too.
__forceinline__ void load_box(uint32 destination, const TensorMap& map, Coordinates at, uint32 barrier,
                              uint64 l2_policy) {
  asm volatile(
#if __CUDA_ARCH__ / 100 == 12  // There, a destination that may be in another block costs a call.
      "cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
#else
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
#endif
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(destination),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.inner_batch), "r"(at.outer_batch), "r"(barrier),
      "l"(l2_policy)
      : "memory");
}

// In a cluster of two blocks with tensor memory: writes this block, and signals the first one's barrier.
__forceinline__ void load_box_for_pair(uint32 destination, const TensorMap& map, Coordinates at,
                                       uint32 barrier, uint64 l2_policy) {
  asm volatile(
      "{ .reg .b32 first; mapa.shared::cluster.u32 first, %6, 0;"
      " cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.cta_group::2"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [first], %7; }" ::"r"(destination),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.inner_batch), "r"(at.outer_batch), "r"(barrier),
      "l"(l2_policy)
      : "memory");
}

// Writes, and signals, the same addresses in each block of the cluster whose bit is set in `ranks`.
__forceinline__ void multicast_box(uint32 destination, const TensorMap& map, Coordinates at, uint32 barrier,
                                   uint16 ranks, uint64 l2_policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(destination),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.inner_batch), "r"(at.outer_batch), "r"(barrier),
      "h"(ranks), "l"(l2_policy)
      : "memory");
}

// Takes no map. Both addresses and the size need only be multiples of 16 bytes.
__forceinline__ void load_bytes(uint32 destination, const void* source, uint32 bytes, uint32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          destination),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

// Each thread that wrote shared memory calls this before the barrier that precedes store_box(). It also
// finishes the thread's loads from shared memory, so that no later copy overtakes them.
__forceinline__ void fence_shared_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Clips at the tensor's edges, but along the innermost axis only to a whole 16 bytes.
__forceinline__ void store_box(const TensorMap& map, Coordinates at, uint32 source) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(at.inner), "r"(at.outer), "r"(at.inner_batch), "r"(at.outer_batch), "r"(source)
      : "memory");
}

// Closes a group of this thread's stores. The group may be empty.
__forceinline__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's newest `pending` groups have finished reading shared memory. A block must
// not exit before all have.
template <int pending>
__forceinline__ void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

}  // namespace tilemul::device::ptx
