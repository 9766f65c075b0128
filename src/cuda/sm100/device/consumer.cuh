// The consumers: eight warps that bring the sums from tensor memory to registers, and run Hopper's epilogue.
//
// That epilogue wants four warps with 16 consecutive rows each. A warp reaches only its own quarter of the
// 128 rows, so a consumer is not a warpgroup here: it is the two warps of one quarter, and the two of the
// next.
#pragma once

#include "cuda/sm100/device/accumulator_ring.cuh"
#include "cuda/sm90/device/promoting_mainloop.cuh"
#include "cuda/sm90/device/tile_output.cuh"

namespace tilemul::device::sm100 {

template <const Constants& kernel>
class Consumer {
 public:
  // `warp` counts from the block's first.
  __forceinline__ Consumer(uint32 warp, AccumulatorRing<kernel> accumulators)
      : coord_{.consumer = warp % warpgroup_warps / 2, .warp = warp % 2 * 2 + warp / warpgroup_warps},
        accumulators_(accumulators),
        sources_(coord_) {}

  __forceinline__ void run(const sm90::KernelParams<kernel>& params) {
    ptx::wait_for_previous_kernel();
    StaticTileScheduler<kernel.scheduling> scheduler(params.work);
    for (Work work{}; scheduler.next(work);) {
      const bool is_partial = kernel.scheduling.splits && work.partial;
      const Position origin = scheduler.origin(work);
      if constexpr (kernel.source.has_ring) {
        if (!is_partial) sources_.fill(params, origin);
      }
      const sm90::TileOutput<kernel> output(params, coord_, work, origin);
      sm90::Accumulators<kernel> accum;
      if constexpr (kernel.tcgen05.promotes) {
        promote(work, accum);
      } else {
        take(accum);
      }
      if (is_partial) {
        output.store_partial(accum, work.slot);
      } else {
        output.store(accum, sources_, pipeline_);
      }
      ptx::sync_warp();
    }
    if (kernel.store.uses_tma && coord_.is_leader()) ptx::wait_for_store_reads<0>();
  }

 private:
  static constexpr int block_sums = kernel.mma_columns / 2;
  // Each block of a pair holds half of the gates and then half of the ups, and the sums come in that order.
  static constexpr int runs = kernel.tcgen05.blocks > 1 && !kernel.swapped ? 2 * kernel.epilogue.halves() : 1;
  static constexpr int run_columns = kernel.mma_columns / runs;
  static constexpr int load_groups = run_columns % (4 * sm90::group_columns) == 0 ? 4 : 1;
  static constexpr int load_sums = load_groups * sm90::group_accums;
  using Sum = Choose<is_integral(kernel.right_input), int32, float>;

  static __forceinline__ Sum sum_of(uint32 word) {
    if constexpr (is_integral(kernel.right_input)) {
      return static_cast<int32>(word);
    } else {
      return ptx::float_from_bits(word);
    }
  }

  // From the thread's accumulator `index` on.
  __forceinline__ void load(uint32* words, int block, int index) const {
    constexpr int columns = block_columns(kernel);
    const int run = sm90::column_of_accum(index) / run_columns;
    const int column =
        (runs == 4 ? run % 2 * 2 + run / 2 : run) * run_columns + sm90::column_of_accum(index) % run_columns;
    const uint32 lane = coord_.consumer * sm90::mma_rows + coord_.warp * sm90::warp_rows;
    ptx::load_fragments<load_groups>(
        words, accumulators_.address() + (lane << lane_shift) + block * columns + column);
  }

  // The whole tile at once, so that the tensor cores have its accumulator back during the epilogue.
  __forceinline__ void take(sm90::Accumulators<kernel>& accum) {
    uint32 words[kernel.row_blocks * block_sums];
    accumulators_.wait_until_full();
#pragma unroll
    for (int i = 0; i < kernel.row_blocks * block_sums; i += load_sums)
      load(words + i, i / block_sums, i % block_sums);
    ptx::wait_for_fragments();
    accumulators_.release();
#pragma unroll
    for (int i = 0; i < kernel.row_blocks * block_sums; ++i)
      accum[i / block_sums][i % block_sums] = sum_of(words[i]);
  }

  // Adds up the batches, each times its scales. As on Hopper, their buffer is not refilled until a phase
  // after the stage's release.
  __forceinline__ void promote(const Work& work, sm90::Accumulators<kernel>& accum) {
#pragma unroll
    for (int i = 0; i < kernel.row_blocks * block_sums; ++i) accum[i / block_sums][i % block_sums] = 0;
#pragma unroll 1
    for (uint32 step = 0; step < work.steps; ++step) {
      const sm90::Stage<kernel> stage(pipeline_, coord_, work, step);
#pragma unroll
      for (int mma = 0; mma < kernel.step_mmas; mma += kernel.batch_mmas) {
        accumulators_.wait_until_full();
#pragma unroll
        for (int block = 0; block < kernel.row_blocks; ++block) add_block(stage, mma, block, accum[block]);
        accumulators_.release();
      }
      sm90::Pipeline<kernel>::release(stage.index);
    }
  }

  __forceinline__ void add_block(const sm90::Stage<kernel>& stage, int mma, int block, float* totals) const {
    sm90::BatchScales<kernel> scales;
    scales.fetch(stage, mma, block);
    uint32 words[block_sums];
    Sum parts[block_sums];
    load(words, block, 0);
#pragma unroll
    for (int first = 0; first < block_sums; first += load_sums) {
      ptx::wait_for_fragments();
      if (first + load_sums < block_sums) load(words + first + load_sums, block, first + load_sums);
#pragma unroll
      for (int i = first; i < first + load_sums; ++i) parts[i] = sum_of(words[i]);
#pragma unroll
      for (int i = first; i < first + load_sums; i += 2) scales.add(totals, parts, i);
#pragma unroll
      for (int i = first; i < first + load_sums; ++i) ptx::pin(totals[i]);
    }
  }

  sm90::ThreadCoord<kernel> coord_;
  AccumulatorRing<kernel> accumulators_;
  sm90::SourceRing<kernel> sources_;
  sm90::Pipeline<kernel> pipeline_;
};

}  // namespace tilemul::device::sm100
