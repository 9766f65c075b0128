// The sm80 kernel, for every GPU from Ampere on: persistent blocks, whose warps all do the same.
//
// The epilogue reuses the stages' shared memory, so one tile ends before the next begins. Where tiles are
// small, several blocks share an SM and fill each other's gaps.
#pragma once

#include "cuda/common/device/index_checks.cuh"
#include "cuda/sm80/device/mainloop.cuh"
#include "cuda/sm80/device/tile_output.cuh"

namespace tilemul::device::sm80 {

template <const Constants& kernel, class FamilyParams>
__forceinline__ void run_block(const FamilyParams& params) {
  using Output = TileOutput<kernel>;
  TmaPipeline<kernel> tma(params);
  ptx::wait_for_previous_kernel();
  if constexpr (kernel.scheduling.ragged == Ragged::depth) {
    if (has_bad_offsets(params.work.groups.offsets, params.work.groups.rules))
      return poison_groups<kernel.epilogue, kernel.swapped, false>(params.work, params.arrays,
                                                                   kernel.threads());
  }
  StaticTileScheduler<kernel.scheduling> scheduler(params.work);
  for (Work work{}; scheduler.next(work);) {
    const Position origin = scheduler.origin(work);
    typename Mainloop<kernel>::Totals totals = {};
    Mainloop<kernel> loop(params, work, origin, tma);
    loop.check_rows(params, totals);
    loop.run(totals);
    ptx::let_next_kernel_start();
    Output::recompute_extremes(params, work, origin, totals);

    ptx::sync_block();
    Output::template share<0>(totals);
#pragma unroll 1
    for (uint32 pass = 0; pass < kernel.passes; ++pass) {
      ptx::sync_block();
      const Position corner = kernel.swapped ? transposed(origin) : origin;
      if (kernel.scheduling.splits && work.partial) {
        Output::store_partial(params.partials, work.slot, corner, pass);
      } else {
        const bool is_empty_group = kernel.scheduling.ragged == Ragged::depth && work.depth == 0;
        Output::store({params.epilogue, params.arrays, is_empty_group}, corner, pass);
      }
      ptx::sync_block();
      if (pass + 1 < kernel.passes) Output::template share<1>(totals);
    }
  }
}

}  // namespace tilemul::device::sm80
