// The Hopper skeleton: persistent blocks, each with one producer and one to three consumer warpgroups.
//
// The producer runs ahead through the ring, into the next tile while the consumers still store this one.
// Consumers come first in the block, because a warpgroup must start at a multiple of four warps.
#pragma once

#include "cuda/device/sm90/k_loop.cuh"
#include "cuda/device/sm90/producer.cuh"
#include "cuda/device/sm90/tile_output.cuh"

namespace tilemul::device::sm90 {

template <Constants kernel>
__forceinline__ void consume(const Params& params, Seat<kernel> seat) {
  Ring<kernel> ring;
  Turn<kernel> turn(seat.consumer);
  auto scheduler = make_scheduler<kernel>(params);
  ptx::wait_for_previous_kernel();
  const Epilogue<kernel.formula> epilogue(params.epilogue);

  for (Work work{}; scheduler.next(work);) {
    if (!turn.is_mine()) {
      ring.skip(work.steps);
      continue;
    }
    Sums<kernel> sums;
    KLoop<kernel> loop(sums, ring, seat);
    turn.wait();
    loop.start();
    // The tensor cores have work now, so finding the tile and asking for its bias cost nothing.
    const TileOutput<kernel> output(
        params, seat, locate(params.work.order, kernel.tiling, work.tile, cluster_rank<kernel>()));
    loop.issue_rest(work.steps);
    turn.pass();
    loop.finish();
    if (kernel.splits && work.partial) {
      output.store_partial(sums, work.slot);
    } else {
      output.store(epilogue, sums);
    }
    // Unless it sees the lanes meet again, ptxas keeps the next K loop out of the uniform registers.
    ptx::sync_warp();
  }
  if (kernel.store.by_tma && seat.is_leader()) ptx::wait_for_store_reads<0>();
}

// Touches no operand, so it overlaps the previous kernel.
template <Constants kernel>
__forceinline__ void set_up(const Params& params) {
#pragma unroll
  for (int plane = 0; plane < kernel.plane_count; ++plane) {
#pragma unroll
    for (int slice = whole_slice; slice <= edge_slice; ++slice) {
      if (params.planes[plane].has_map[slice]) ptx::prefetch_map(params.plane_maps[plane][slice]);
    }
  }
  if constexpr (kernel.store.by_tma) {
    if (kernel.tiling.columns >= kernel.store.full.columns) ptx::prefetch_map(params.full_piece_map);
    if (kernel.store.tail.columns > 0) ptx::prefetch_map(params.tail_piece_map);
  }
  Ring<kernel>::init();
  Turn<kernel>::init();
  ptx::fence_barrier_init();
}

template <Constants kernel>
__forceinline__ void run_block(const Params& params) {
  constexpr uint32 producer_warp = kernel.consumers * warpgroup_warps;
  // The shuffle tells the compiler that the roles do not diverge within a warp. Else it serialises the
  // wgmmas.
  const uint32 warp = ptx::shuffle(ptx::thread_index() / warp_threads, 0);

  if (warp == producer_warp && ptx::elect_one()) set_up<kernel>(params);
  ptx::sync_warp();
  if constexpr (cluster_blocks < kernel >> 1) {
    ptx::sync_cluster();
  } else {
    ptx::sync_block();
  }

  if (warp >= producer_warp) {
    if constexpr (kernel.producer_registers > 0) ptx::shrink_registers<kernel.producer_registers>();
    if (warp == producer_warp && ptx::elect_one()) produce<kernel>(params);
  } else {
    if constexpr (kernel.consumer_registers > 0) ptx::grow_registers<kernel.consumer_registers>();
    consume<kernel>(params, {.consumer = kernel.consumers == 1 ? 0 : warp / warpgroup_warps,
                             .warp = warp % warpgroup_warps});
  }
}

}  // namespace tilemul::device::sm90
