// The kernel for tensor memory: persistent blocks, each with eight consumer warps, Hopper's producer, perhaps
// its three loaders, and the issuer. In a pair of blocks only the first one's issuer works.
//
// No thread leaves before the end, since tensor memory must be freed after its last use and before the exit.
#pragma once

#include "cuda/common/device/index_checks.cuh"
#include "cuda/sm100/device/consumer.cuh"
#include "cuda/sm100/device/issuer.cuh"
#include "cuda/sm100/device/scale_atoms.cuh"
#include "cuda/sm90/device/producer.cuh"

namespace tilemul::device::sm100 {

// Touches no operand, so it overlaps the previous kernel.
template <const Constants& kernel>
__forceinline__ void set_up(const sm90::KernelParams<kernel>& params) {
  sm90::prefetch_maps<kernel>(params);
  sm90::Pipeline<kernel>::init();
  sm90::SourceRing<kernel>::init();
  AccumulatorRing<kernel>::init();
  ptx::fence_barrier_init();
}

// All threads that share tensor memory.
template <const Constants& kernel>
__forceinline__ void sync_all() {
  ptx::sync_warp();
  ptx::fence_before_thread_sync();
  ptx::sync_block();
  if constexpr (kernel.tcgen05.blocks > 1) ptx::sync_cluster();
  ptx::fence_after_thread_sync();
}

template <const Constants& kernel>
__forceinline__ void run_producer(const sm90::KernelParams<kernel>& params) {
  sm90::Pipeline<kernel> pipeline;
  sm90::produce<kernel>(params, pipeline);
  ptx::let_next_kernel_start();
  pipeline.drain();
}

template <const Constants& kernel>
__forceinline__ void run_loader(const sm90::Params& params, uint32 loader) {
  sm90::Pipeline<kernel> pipeline;
  uint32 countdown = loader;
  if constexpr (kernel.tcgen05.is_block_scaled) {
    sm90::load<kernel, ScaleAtomCopy<kernel, false>, ScaleAtomCopy<kernel, true>>(params, pipeline, loader,
                                                                                  countdown);
  } else {
    sm90::load<kernel>(params, pipeline, loader, countdown);
  }
}

template <const Constants& kernel>
__forceinline__ void run_issuer(const sm90::Params& params, bool issues) {
  if (ptx::block_index() % kernel.tcgen05.blocks == 0)
    Issuer<kernel>(AccumulatorRing<kernel>()).run(params.work, issues);
}

template <const Constants& kernel>
__forceinline__ void run_block(const sm90::KernelParams<kernel>& params) {
  constexpr uint32 producer_warp = kernel.consumers * warpgroup_warps;
  constexpr uint32 issuer_warp = producer_warp + 1 + (kernel.has_loaders ? sm90::loader_warps : 0);
  // The shuffle tells the compiler that the roles do not diverge within a warp.
  const uint32 warp = ptx::shuffle(ptx::thread_index() / warp_threads, 0);

  if constexpr (kernel.scheduling.ragged == Ragged::depth) {
    ptx::wait_for_previous_kernel();
    if (has_bad_offsets(params.work.groups.offsets, params.work.groups.rules)) {
      if (warp < warpgroup_warps)
        poison_groups<kernel.epilogue, kernel.swapped, kernel.swapped>(params.work, params.arrays,
                                                                       warpgroup_threads);
      return;
    }
  }

  // A pair allocates together, so both blocks must have started.
  if constexpr (kernel.tcgen05.blocks > 1) ptx::sync_cluster();
  if (warp == producer_warp && ptx::elect_one()) set_up<kernel>(params);
  if (warp == issuer_warp) AccumulatorRing<kernel>::allocate();
  sync_all<kernel>();

  if (warp < producer_warp) {
    ptx::grow_registers<kernel.consumer_registers>();
    Consumer<kernel>(warp, AccumulatorRing<kernel>()).run(params);
  } else if (warp < producer_warp + warpgroup_warps) {
    ptx::shrink_registers<kernel.producer_registers>();
    if (warp == producer_warp) {
      if (ptx::elect_one()) run_producer<kernel>(params);
    } else if constexpr (kernel.has_loaders) {
      run_loader<kernel>(params, warp - producer_warp - 1);
    } else if (warp == issuer_warp) {
      run_issuer<kernel>(params, true);
    }
  } else if constexpr (kernel.has_loaders) {
    ptx::shrink_registers<issuer_registers>();
    constexpr bool has_helpers = is_nvfp4(kernel);
    if (has_helpers || warp == issuer_warp) run_issuer<kernel>(params, warp == issuer_warp);
  }

  sync_all<kernel>();
  if (warp == issuer_warp) AccumulatorRing<kernel>().free();
}

}  // namespace tilemul::device::sm100
