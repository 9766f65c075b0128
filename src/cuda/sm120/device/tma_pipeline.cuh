// Fills the stages through TMA. One thread issues the loads, so the others only multiply.
//
// Each stage has a barrier that waits for its bytes. None says that a stage is empty: the mainloop's own
// barrier does, and the stage is refilled right after it. What lies beyond an edge arrives as zeros, and what
// lies beyond a group gives results that are never stored.
#pragma once

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/sm120/device/interface.cuh"
#include "cuda/sm80/device/mainloop.cuh"

namespace tilemul::device::sm80 {

template <const Constants& kernel>
class TmaPipeline<kernel, true> {
 public:
  // The shuffles tell ptxas that a whole warp takes the same branch, and keep it from working out the address
  // anew.
  __forceinline__ explicit TmaPipeline(const sm120::Params& params)
      : params_(params),
        base_(ptx::shuffle(ptx::shared_base(), 0)),
        warp_(ptx::shuffle(ThreadCoord<kernel>::warp(), 0)) {
    in_one_thread([&] {
#pragma unroll
      for (int index = 0; index < kernel.stages; ++index) ptx::init_barrier(barrier(index), 1);
      ptx::fence_barrier_init();
      if constexpr (kernel.left.by_tma) ptx::prefetch_map(params.maps[0][0]);
      if constexpr (kernel.right.by_tma) ptx::prefetch_map(params.maps[1][0]);
    });
  }

  __forceinline__ void start(const Work& work, Position origin) {
    origin_ = origin;
    end_step_ = work.first_step + work.steps;
    awaited_ = 0;
    release();  // The last tile's accumulators lay in the stages.
    ptx::sync_block();
    in_one_thread([&] {
#pragma unroll 1
      for (uint32 index = 0; index < least(work.steps, static_cast<uint32>(kernel.stages)); ++index)
        load_stage(index, work.first_step + index);
    });
  }

  static __forceinline__ void release() { ptx::fence_shared_for_tma(); }

  __forceinline__ void wait(uint32 step) {
    if (step >= end_step_) return;
    ptx::wait(barrier(awaited_), phases_ >> awaited_ & 1);
    phases_ ^= 1U << awaited_;
    awaited_ = awaited_ + 1 == kernel.stages ? 0 : awaited_ + 1;
  }

  __forceinline__ void refill(uint32 step) const {
    in_one_thread([&] {
      // The stage after this one has just been awaited.
      if (step < end_step_) load_stage(awaited_ + (awaited_ < 2 ? kernel.stages : 0) - 2, step);
    });
  }

 private:
  template <class Action>
  __forceinline__ void in_one_thread(Action action) const {
    if (warp_ != 0) return;
    if (ptx::elect_one()) action();
    ptx::sync_warp();
  }

  __forceinline__ uint32 barrier(uint32 index) const {
    return base_ + kernel.barriers_offset_bytes + index * barrier_bytes;
  }

  static constexpr uint32 bytes_of(SmemOperand operand) {
    return operand.by_tma ? operand.lines() * operand.line_bytes() : 0;
  }

  __forceinline__ void load_stage(uint32 index, uint32 step) const {
    constexpr uint32 bytes = bytes_of(kernel.left) + bytes_of(kernel.right);
    ptx::arrive_expecting(barrier(index), bytes);
    if constexpr (kernel.left.by_tma) load<kernel.left>(index, step);
    if constexpr (kernel.right.by_tma) load<kernel.right>(index, step);
  }

  // A box is one slab of one half.
  template <SmemOperand operand>
  __forceinline__ void load(uint32 index, uint32 step) const {
    constexpr int side = operand.follows_columns ? 1 : 0;
    constexpr int slab_elements = operand.slab_bytes() / operand.element_bytes;
    constexpr int step_elements = operand.step_bytes / operand.element_bytes;
    constexpr int slabs = (operand.mn_major ? operand.extent : step_elements) / slab_elements;
    const uint32 first = base_ + index * kernel.stage_bytes + operand.offset_bytes;
    const int32 mn = operand.follows_columns ? origin_.column : origin_.row;
    const auto k = static_cast<int32>(step) * step_elements;
#pragma unroll
    for (int box = 0; box < operand.halves * slabs; ++box) {
      const int half = box / slabs;
      const int along = box % slabs * slab_elements;
      const uint32 offset =
          operand.mn_major ? offset_in<operand>(0, (half * operand.extent + along) * operand.element_bytes)
                           : offset_in<operand>(half * operand.extent, along * operand.element_bytes);
      ptx::load_box(first + offset, params_.maps[side][half],
                    {.inner = (operand.mn_major ? mn : k) + along,
                     .outer = operand.mn_major ? k : mn,
                     .inner_batch = origin_.inner_batch * params_.inner_batch_steps[side],
                     .outer_batch = origin_.outer_batch * params_.outer_batch_steps[side]},
                    barrier(index), evict_normal);
    }
  }

  const sm120::Params& params_;
  uint32 base_;
  uint32 warp_;
  Position origin_{};
  uint32 end_step_ = 0;
  uint32 awaited_ = 0;  // The stage that wait() takes next.
  uint32 phases_ = 0;   // A bit for each stage. Every tile starts at the first, so they differ.
};

}  // namespace tilemul::device::sm80
