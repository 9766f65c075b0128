// The Hopper kernel: persistent blocks, each with one producer, perhaps three loaders, and one to four
// consumer warpgroups.
//
// The producer runs ahead through the pipeline, into the next tile while the consumers still store this one.
// Consumers come first in the block, because a warpgroup must start at a multiple of four warps.
#pragma once

#include "cuda/common/device/index_checks.cuh"
#include "cuda/sm90/device/cluster_split_k.cuh"
#include "cuda/sm90/device/mainloop.cuh"
#include "cuda/sm90/device/producer.cuh"
#include "cuda/sm90/device/promoting_mainloop.cuh"
#include "cuda/sm90/device/tile_output.cuh"

namespace tilemul::device::sm90 {

template <const Constants& kernel>
class Consumer {
 public:
  __forceinline__ explicit Consumer(ThreadCoord<kernel> coord)
      : coord_(coord), order_barrier_(coord.consumer), split_k_(coord), ring_(coord) {}

  __forceinline__ void run(const KernelParams<kernel>& params) {
    if constexpr (kernel.scheduling.ragged != Ragged::none) ptx::wait_for_previous_kernel();
    TileScheduler<kernel> scheduler(params.work);
    ptx::wait_for_previous_kernel();

    for (Work work{}; scheduler.next(work);) {
      if (!order_barrier_.is_mine()) {
        pipeline_.skip(work.steps);
        continue;
      }
      if (is_idle(scheduler, work)) {
        pass_over(work);
        continue;
      }
      if constexpr (kernel.source.has_ring) {
        if (!kernel.scheduling.splits || !work.partial) ring_.fill(params, scheduler.origin(work));
      }
      Accumulators<kernel> accum;
      const TileOutput<kernel> output = multiply(params, scheduler, work, accum);
      output.recompute_extremes(work, accum);
      if (kernel.scheduling.splits && work.partial) {
        output.store_partial(accum, work.slot);
      } else if (split_k_.run(accum)) {
        output.store(accum, ring_, pipeline_);
        split_k_.release();
      }
      // Unless it sees the lanes meet again, ptxas keeps the next mainloop out of the uniform registers.
      ptx::sync_warp();
    }
  }

  __forceinline__ void finish() const {
    split_k_.drain();
    if (kernel.store.uses_tma && coord_.is_leader()) ptx::wait_for_store_reads<0>();
  }

 private:
  __forceinline__ TileOutput<kernel> multiply(const KernelParams<kernel>& params,
                                              const TileScheduler<kernel>& scheduler, const Work& work,
                                              Accumulators<kernel>& accum) {
    if constexpr (kernel.column_step > 0) {
      const Position origin = scheduler.origin(work);
      const TileOutput<kernel> output(params, coord_, work, origin);
      multiply_narrowest(static_cast<int32>(ptx::shuffle(origin.end_column - origin.column, 0)), work, accum);
      return output;
    } else {
      Choose<kernel.scratch_sets == 0, Mainloop<kernel>, PromotingMainloop<kernel>> loop(accum, pipeline_,
                                                                                         coord_, work);
      order_barrier_.wait();
      loop.start();
      // The tensor cores have work now, so finding the tile and asking for its bias cost nothing.
      const TileOutput<kernel> output(params, coord_, work, scheduler.origin(work));
      loop.issue_rest();
      order_barrier_.pass();
      loop.finish();
      return output;
    }
  }

  // Each width has a whole mainloop, since ptxas serialises wgmmas of several widths within one.
  template <int columns = kernel.column_step>
  __forceinline__ void multiply_narrowest(int32 wanted, const Work& work, Accumulators<kernel>& accum) {
    if constexpr (columns < kernel.mma_columns) {
      if (wanted > columns)
        return multiply_narrowest<least(columns + kernel.column_step, kernel.mma_columns)>(wanted, work,
                                                                                           accum);
    }
    Mainloop<kernel, columns> loop(accum, pipeline_, coord_, work);
    order_barrier_.wait();
    loop.start();
    loop.issue_rest();
    order_barrier_.pass();
    loop.finish();
  }

  // Whether the group ends before this consumer's rows begin. It then leaves the tensor cores to the others.
  __forceinline__ bool is_idle(const TileScheduler<kernel>& scheduler, const Work& work) const {
    if constexpr (kernel.scheduling.ragged != Ragged::rows || kernel.pingpong ||
                  kernel.row_consumers() == 1 || kernel.scheduling.cluster_k * kernel.k_slices > 1) {
      return false;
    } else {
      const Position origin = scheduler.origin(work);
      return ptx::shuffle(origin.row + coord_.first_row() >= origin.end_row ? 1 : 0, 0) != 0;
    }
  }

  __forceinline__ void pass_over(const Work& work) {
    for (uint32 step = 0; step < work.steps + source_steps<kernel>(work); ++step, pipeline_.advance()) {
      pipeline_.wait_until_full();
      ptx::sync_warp();
      Pipeline<kernel>::release(pipeline_.stage());
    }
    ptx::sync_warp();
  }

  ThreadCoord<kernel> coord_;
  Pipeline<kernel> pipeline_;
  OrderBarrier<kernel> order_barrier_;
  ClusterSplitK<kernel> split_k_;
  SourceRing<kernel> ring_;
};

template <const Constants& kernel>
using Problems = Choose<kernel.is_list, ListParams<kernel>, KernelParams<kernel>>;

template <const Constants& kernel, class Body>
__forceinline__ void for_each_problem(const Problems<kernel>& problems, Body body) {
  if constexpr (kernel.is_list) {
#pragma unroll 1
    for (int32 index = 0; index < problems.count; ++index) body(problems.problems[index]);
  } else {
    body(problems);
  }
}

// Touches no operand, so it overlaps the previous kernel.
template <const Constants& kernel>
__forceinline__ void set_up(const Problems<kernel>& problems) {
  if constexpr (!kernel.is_list) prefetch_maps<kernel>(problems);
  Pipeline<kernel>::init();
  OrderBarrier<kernel>::init();
  ClusterSplitK<kernel>::init();
  SourceRing<kernel>::init();
  DynamicTileScheduler<kernel, true>::init();
  ptx::fence_barrier_init();
}

template <const Constants& kernel>
__forceinline__ void run_block(const Problems<kernel>& problems) {
  constexpr uint32 producer_warp = kernel.consumers * warpgroup_warps;
  // The shuffle tells the compiler that the roles do not diverge within a warp. Else it serialises the
  // wgmmas.
  const uint32 warp = ptx::shuffle(ptx::thread_index() / warp_threads, 0);

  if (warp == producer_warp && ptx::elect_one()) set_up<kernel>(problems);
  ptx::sync_warp();
  if constexpr (StaticTileScheduler<kernel.scheduling>::cluster_blocks > 1) {
    ptx::sync_cluster();
  } else {
    ptx::sync_block();
  }

  if constexpr (kernel.scheduling.ragged == Ragged::depth) {
    ptx::wait_for_previous_kernel();
    if (has_bad_offsets(problems.work.groups.offsets, problems.work.groups.rules)) {
      if (warp < warpgroup_warps)
        poison_groups<kernel.epilogue, kernel.swapped, kernel.swapped>(problems.work, problems.arrays,
                                                                       warpgroup_threads);
      return;
    }
  }

  if (warp < producer_warp) {
    if constexpr (kernel.consumer_registers > 0) ptx::grow_registers<kernel.consumer_registers>();
    if constexpr (kernel.decoding.table_offset_bytes > 0) {
      constexpr uint32 threads = kernel.consumers * warpgroup_threads;
      Decoder<kernel.decoding>::fill_table(ptx::thread_index(), threads);
      ptx::sync_named(1 + kernel.consumers, threads);
    }
    Consumer<kernel> consumer(
        {.consumer = kernel.consumers == 1 ? 0 : warp / warpgroup_warps, .warp = warp % warpgroup_warps});
    for_each_problem<kernel>(problems, [&](const KernelParams<kernel>& params) { consumer.run(params); });
    consumer.finish();
    return;
  }

  if constexpr (kernel.producer_registers > 0) ptx::shrink_registers<kernel.producer_registers>();
  Pipeline<kernel> pipeline;
  if (warp == producer_warp) {
    if (!ptx::elect_one()) return;
    for_each_problem<kernel>(problems,
                             [&](const KernelParams<kernel>& params) { produce<kernel>(params, pipeline); });
    // The next kernel's launch and set-up overlap what is left: the last stages and the store.
    ptx::let_next_kernel_start();
    if constexpr (multicast_blocks<kernel> != 1) pipeline.drain();
  } else if constexpr (kernel.has_loaders) {
    const uint32 loader = warp - producer_warp - 1;
    uint32 countdown = loader;
    for_each_problem<kernel>(problems, [&](const KernelParams<kernel>& params) {
      load<kernel>(params, pipeline, loader, countdown);
    });
  }
}

}  // namespace tilemul::device::sm90
