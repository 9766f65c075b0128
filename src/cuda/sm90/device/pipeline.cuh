// A block's barriers: the pipeline from the producer to the consumers, and the ping-pong order barrier.
//
// A stage's `full` barrier waits for the producer and its bytes, and for the loaders that serve it. Its
// `empty` barrier waits for every warp that reads the stage, in every block of the cluster, because a
// multicast overwrites all their copies. With tcgen05 it waits for the issuer's commit, and for the consumers
// only if they promote. The producers of a pair both fill the first block's `full` barrier.
//
// An arrival can overtake its warp's loads from shared memory, and TMA then overwrites what they have yet to
// read. So before a warp releases a buffer, it must have used all that it loaded from there.
#pragma once

#include "cuda/common/device/static_tile_scheduler.cuh"
#include "cuda/sm90/device/interface.cuh"
#include "cuda/sm90/device/warp_barrier.cuh"

namespace tilemul::device::sm90 {

template <const Constants& kernel>
inline constexpr uint32 multicast_blocks = StaticTileScheduler<kernel.scheduling>::multicast_blocks;

template <const Constants& kernel>
__forceinline__ uint32 barrier_at(uint32 index) {
  return ptx::shared_base() + kernel.barriers_offset_bytes + index * barrier_bytes;
}

// Of the buffer that holds the positions for a step of K.
template <const Constants& kernel>
__forceinline__ uint32 position_buffer(uint32 step) {
  constexpr PositionRing ring = kernel.position_ring;
  return ptx::shared_base() + kernel.stages * kernel.stage_bytes +
         step / greatest(ring.steps, 1) % 2 * ring.buffer_bytes;
}

// One role's stage and phase in the pipeline. It carries over from tile to tile.
template <const Constants& kernel>
class Pipeline {
 public:
  static __forceinline__ void init() {
    constexpr int readers = (kernel.pingpong ? 1 : kernel.consumers) * warpgroup_warps;
    constexpr int reads = readers * multicast_blocks<kernel> * warp_arrivals;
    constexpr int releases = kernel.has_issuer() ? 1 + (kernel.tcgen05.promotes ? reads : 0) : reads;
    constexpr int producers = kernel.is_pair() ? 2 : 1;
    constexpr int loaders = kernel.gathers() ? loader_warps : kernel.has_loaders ? 1 : 0;
#pragma unroll
    for (int stage = 0; stage < kernel.stages; ++stage) {
      ptx::init_barrier(full(stage), producers + loaders * warp_arrivals);
      ptx::init_barrier(empty(stage), releases);
    }
  }

  __forceinline__ uint32 stage() const { return stage_; }
  __forceinline__ uint32 phase() const { return parity_; }  // 0 or 1.
  __forceinline__ uint32 address() const { return ptx::shared_base() + stage_ * kernel.stage_bytes; }
  __forceinline__ uint32 full() const { return full(stage_); }
  __forceinline__ uint32 empty() const { return empty(stage_); }

  // Producer: waits until every stage is released. No other block will then arrive at this one's barriers.
  __forceinline__ void drain() {
    for (int i = 0; i < kernel.stages; ++i, advance()) wait_until_empty();
  }

  __forceinline__ void wait_until_empty() const { ptx::wait(empty(stage_), parity_ ^ 1); }
  __forceinline__ void wait_until_full() const { ptx::wait(full(stage_), parity_); }

  // Consumer, every warp: its wgmmas have finished reading `stage`.
  static __forceinline__ void release(uint32 stage) {
    arrive_as_warp<multicast_blocks<kernel>>(empty(stage));
  }

  __forceinline__ void advance() {
    if (++stage_ == kernel.stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  __forceinline__ void skip(uint32 steps) {
    parity_ ^= (stage_ + steps) / kernel.stages % 2;
    stage_ = (stage_ + steps) % kernel.stages;
  }

 private:
  static __forceinline__ uint32 full(uint32 stage) { return barrier_at<kernel>(stage); }
  static __forceinline__ uint32 empty(uint32 stage) { return barrier_at<kernel>(kernel.stages + stage); }

  uint32 stage_ = 0;
  uint32 parity_ = 0;
};

// Orders the mainloops of two ping-pong consumers. Besides sharing the tensor cores, this keeps a consumer
// from waiting on a stage more than one phase ahead, which parity could not tell from the previous phase.
template <const Constants& kernel>
class OrderBarrier {
 public:
  static __forceinline__ void init() {
    if (!kernel.pingpong) return;
    ptx::init_barrier(barrier(0), warpgroup_warps);
    ptx::init_barrier(barrier(1), warpgroup_warps);
  }

  __forceinline__ explicit OrderBarrier(uint32 consumer) : consumer_(consumer), parity_(consumer ^ 1) {}

  // Call once for each item of work.
  __forceinline__ bool is_mine() {
    owner_ ^= 1;
    return !kernel.pingpong || owner_ == consumer_;
  }

  __forceinline__ void wait() {
    if (kernel.pingpong) ptx::wait(barrier(consumer_), parity_);
    parity_ ^= 1;
  }

  __forceinline__ void pass() const {
    if (kernel.pingpong && lane_index() == 0) ptx::arrive(barrier(consumer_ ^ 1));
  }

 private:
  static __forceinline__ uint32 barrier(uint32 consumer) {
    return barrier_at<kernel>(2 * kernel.stages + consumer);
  }

  uint32 consumer_;
  uint32 parity_;
  uint32 owner_ = 1;
};

}  // namespace tilemul::device::sm90
