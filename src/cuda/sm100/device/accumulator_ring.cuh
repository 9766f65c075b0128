// The accumulators in tensor memory, which the issuer fills and the consumers empty in turn.
//
// An accumulator's `full` barrier waits for the issuer's commit. Its `empty` barrier waits for every consumer
// warp, and in a pair only the first block's is used.
#pragma once

#include "cuda/ptx/memory.cuh"
#include "cuda/ptx/tcgen05.cuh"
#include "cuda/sm100/device/interface.cuh"
#include "cuda/sm90/device/warp_barrier.cuh"

namespace tilemul::device::sm100 {

// One role's place in the ring. It carries over from tile to tile.
template <const Constants& kernel>
class AccumulatorRing {
 public:
  static __forceinline__ void init() {
#pragma unroll
    for (int index = 0; index < count; ++index) {
      ptx::init_barrier(full(index), 1);
      ptx::init_barrier(empty(index), blocks * kernel.consumers * warpgroup_warps);
    }
  }

  // One warp of each block calls these two. A block has its SM to itself, and so takes all the columns.
  static __forceinline__ void allocate() {
    ptx::allocate_tensor_memory<blocks>(word(2 * count), tensor_memory_columns);
  }
  __forceinline__ void free() const { ptx::free_tensor_memory<blocks>(base_, tensor_memory_columns); }

  __forceinline__ AccumulatorRing() : base_(ptx::load_shared<uint32>(word(2 * count))) {}

  __forceinline__ uint32 address() const { return base_ + index_ * columns; }
  __forceinline__ uint32 end() const { return base_ + count * columns; }

  // Issuer.
  __forceinline__ void wait_until_empty() const {
    ptx::wait(empty(index_), parity_ ^ 1);
    ptx::fence_after_thread_sync();
  }
  __forceinline__ void commit() const { ptx::tcgen05_commit<blocks>(full(index_)); }

  // Issuer: keeps the block alive until the other one will no longer arrive at its barriers.
  __forceinline__ void drain() {
    for (int i = 0; i < count; ++i, advance()) wait_until_empty();
  }

  // Consumer, every warp.
  __forceinline__ void wait_until_full() const {
    ptx::wait(full(index_), parity_);
    ptx::fence_after_thread_sync();
  }

  // Call after the wait for the last of its fragments.
  __forceinline__ void release() {
    ptx::fence_before_thread_sync();
    ptx::sync_warp();
    if (lane_index() == 0) {
      if constexpr (blocks == 1) {
        ptx::arrive(empty(index_));
      } else {
        ptx::arrive_in_block(empty(index_), 0);
      }
    }
    ptx::sync_warp();
    advance();
  }

  __forceinline__ void advance() {
    if (++index_ == count) {
      index_ = 0;
      parity_ ^= 1;
    }
  }

 private:
  static constexpr int count = kernel.tcgen05.accumulators;
  static constexpr int columns = accumulator_columns(kernel);
  static constexpr int blocks = kernel.tcgen05.blocks;

  static __forceinline__ uint32 word(uint32 index) {
    return ptx::shared_base() + kernel.tcgen05.barriers_offset_bytes + index * sm90::barrier_bytes;
  }
  static __forceinline__ uint32 full(uint32 index) { return word(index); }
  static __forceinline__ uint32 empty(uint32 index) { return word(count + index); }

  uint32 base_;
  uint32 index_ = 0;
  uint32 parity_ = 0;
};

}  // namespace tilemul::device::sm100
