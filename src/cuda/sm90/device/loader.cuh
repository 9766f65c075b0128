// The loaders: the producer's three spare warps, which bring what TMA cannot address. That is scales of any
// type and strides, and rows that are gathered through an index.
//
// Each loader brings the scales of every third step, and so has three steps' time for its loads.
#pragma once

#include "cuda/sm90/device/dynamic_tile_scheduler.cuh"
#include "cuda/sm90/device/gather.cuh"
#include "cuda/sm90/device/gather_along_k.cuh"
#include "cuda/sm90/device/scale_pair_copy.cuh"
#include "cuda/sm90/device/source.cuh"

namespace tilemul::device::sm90 {

// `countdown` counts down to the loader's next step.
template <
    const Constants& kernel,
    class LeftScales = Choose<kernel.decoding.mn_major, ScalePairCopy<kernel>, ScaleCopy<kernel, false>>,
    class RightScales = ScaleCopy<kernel, true>>
__forceinline__ void load(const Params& params, Pipeline<kernel>& pipeline, uint32 loader,
                          uint32& countdown) {
  // Parity only tells a phase from the next. A loader is never further ahead than that if there are three
  // stages or more, released in order. Otherwise it keeps to its own stages, and so sees all their phases.
  constexpr bool keeps_stages = kernel.overlaps_epilogue() || kernel.stages < loader_warps;
  // With no stage of its own, it could fall behind the dynamic tile scheduler's slots.
  if (!kernel.gathers() && kernel.stages < loader_warps && loader >= kernel.stages) return;
  const auto owns_next_step = [&] {
    const bool is_mine = keeps_stages ? pipeline.stage() % loader_warps == loader : countdown == 0;
    countdown = countdown == 0 ? loader_warps - 1 : countdown - 1;
    return is_mine;
  };
  const auto arrive = [&](uint32 bytes) {
    ptx::sync_warp();
    if (lane_index() == 0) {
      ptx::arrive_expecting(pipeline.full(), bytes);
    } else if constexpr (warp_arrivals > 1) {
      ptx::arrive(pipeline.full());
    }
  };

  // Without groups, the first addresses are worked out while the previous kernel ends.
  bool has_waited = kernel.scheduling.ragged != Ragged::none;
  if (has_waited) ptx::wait_for_previous_kernel();
  TileScheduler<kernel> scheduler(params.work);
  for (Work work{}; scheduler.next(work);) {
    const Position origin = scheduler.origin(work);
    const Gather<kernel> gather(params, origin, loader);
    GatherAlongK<kernel> gather_along_k(params, work, origin, loader);
    LeftScales left(params, work, origin);
    RightScales right(params, work, origin);
#pragma unroll 1
    for (uint32 step = work.first_step; step < work.first_step + work.steps; ++step, pipeline.advance()) {
      const bool has_scales = owns_next_step();
      if (!has_scales && !kernel.gathers()) continue;
      if (!has_waited) ptx::wait_for_previous_kernel();
      has_waited = true;
      if (has_scales) {
        left.fetch(params, step);
        right.fetch(params, step);
      }
      gather_along_k.fetch(params, work, step);
      pipeline.wait_until_empty();
      gather.copy(params, step, pipeline);
      gather_along_k.copy(params, pipeline);
      if (has_scales) {
        const int32 depth = work.depth - static_cast<int32>(step) * kernel.scheduling.tile_k;
        left.store(pipeline, step, depth);
        right.store(pipeline, step, depth);
      }
      arrive(has_scales ? left.arriving_bytes() + right.arriving_bytes() : 0);
    }
    // The source's stages need nothing of the loaders, but their barriers count them.
#pragma unroll 1
    for (uint32 step = 0; step != source_steps<kernel>(work); ++step, pipeline.advance()) {
      if (!owns_next_step() && !kernel.gathers()) continue;
      pipeline.wait_until_empty();
      arrive(0);
    }
  }
}

}  // namespace tilemul::device::sm90
