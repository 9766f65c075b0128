// The one conversion kernel. A thread runs one item of a pass. Only in finding maxima do threads work
// together, each holding its patch in registers meanwhile, so that a matrix is read once.
#pragma once

#include "cuda/common/device/gpu.cuh"
#include "cuda/common/device/index_checks.cuh"
#include "cuda/convert/device/maxima.cuh"
#include "formats/host_device/passes.hpp"

namespace tilemul::device::convert {

template <Kernel kernel>
__forceinline__ ThreadCoord thread_coord() {
  constexpr uint32 warp_columns = kernel.columns.threads / kernel.columns.lanes;
  const uint32 thread =
      ptx::block_index() % kernel.cluster_blocks * kernel.block_threads() + ptx::thread_index();
  const uint32 warp = thread / warp_threads;
  const uint32 lane = thread % warp_threads;
  return {.row = warp / warp_columns * kernel.rows.lanes + lane / kernel.columns.lanes,
          .column = warp % warp_columns * kernel.columns.lanes + lane % kernel.columns.lanes};
}

template <Kernel kernel>
__forceinline__ formats::Item item_at(const KernelParams& params, ThreadCoord coord) {
  const uint64 tile = params.first_tile + ptx::block_index() / kernel.cluster_blocks * params.tile_step;
  const uint64 line = tile / params.tile_columns;
  const uint64 batch = kernel.constants.batch_axes > 0 ? line / params.tile_rows : 0;
  return {.batch_number = batch,
          .row = static_cast<int64>((line - batch * params.tile_rows) * kernel.rows.threads + coord.row),
          .column = static_cast<int64>((tile - line * params.tile_columns) * kernel.columns.threads +
                                       coord.column)};
}

// The last pass of a ragged quantisation starts with this. If it returns true, the results are all written.
template <Kernel kernel>
__forceinline__ bool poison_if_offsets_are_bad(const formats::Params& job) {
  constexpr formats::Constants constants = kernel.constants;
  constexpr bool is_int64 = constants.offsets == DType::int64;
  const Indices offsets{.data = reinterpret_cast<const int32*>(job.offsets.data),
                        .stride = job.offsets.column_stride * (is_int64 ? 2 : 1),
                        .largest = 0,
                        .is_int64 = is_int64};
  const OffsetRules rules{
      .extent = (constants.row_blocks == formats::Blocks::ragged ? job.row_cut : job.column_cut).length,
      .longest_group = job.longest_group,
      .groups = static_cast<int32>(job.groups),
      .are_counts = false,
      .error_word = job.error_word};
  if (!has_bad_offsets(offsets, rules)) return false;
  const auto strided = [](const formats::Array& array) {
    return Strided{array.data, array.row_stride, array.column_stride, array.batch_strides[0], 0, 0};
  };
  poison<constants.matrix.scale>(strided(job.matrix.scale), job.batch_shape[0], job.row_cut.scales,
                                 job.column_cut.scales, kernel.block_threads());
  poison<constants.matrix.element>(strided(job.matrix.data), 1, job.matrix.rows, job.matrix.columns,
                                   kernel.block_threads());
  return true;
}

template <Kernel kernel>
__forceinline__ void run_block(const KernelParams& params) {
  constexpr formats::Constants constants = kernel.constants;
  const ThreadCoord coord = thread_coord<kernel>();
  const formats::Item item = item_at<kernel>(params, coord);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if constexpr (constants.offsets != no_dtype &&
                (kernel.in_one_pass() || constants.pass == formats::Pass::encode_blocks)) {
    if (poison_if_offsets_are_bad<kernel>(params.job)) return;
  }

  if constexpr (kernel.finds_maxima()) {
    formats::Cut row_cut = params.job.row_cut;
    formats::Cut column_cut = params.job.column_cut;
    if constexpr (kernel
                      .in_one_pass()) {  // They have these values already. As constants they save divisions.
      row_cut.patches = kernel.rows.span;
      column_cut.patches = kernel.columns.span;
    }
    const formats::BlockPatch<Gpu> patch(constants, params.job, item, row_cut, column_cut, kernel.run_step);
    const Maxima<kernel> maxima(coord);
    formats::Lanes held = maxima.reduce(patch.maxima());
    if constexpr (kernel.in_one_pass()) {
#pragma unroll
      for (int i = 0; i < Maxima<kernel>::held_cells; ++i)
        held[i] = formats::scale_for_maximum<Gpu>(constants, held[i]);
      const formats::Lanes scales = maxima.gather(held);
      patch.store_scales(scales);
      patch.encode(scales);
    } else {
      const formats::Lanes all = maxima.gather(held);
      if (coord.row % kernel.rows.span == 0 && coord.column % kernel.columns.span == 0)
        patch.raise_maxima(all);
    }
  } else if (item.row < params.item_rows && item.column < params.item_columns) {
    formats::run_item<Gpu, constants.pass>(constants, params.job, item);
  }
}

}  // namespace tilemul::device::convert
