// The producer: one thread that fills the ring through TMA.
//
// The tail of K arrives as zeros. Rows and columns beyond the edge would too, but TMA takes several times as
// long over such a line as over a real one. So a K-major operand's are not loaded at all: they keep whatever
// the stage held, which reaches only sums that nobody stores.
#pragma once

#include "cuda/device/common/scheduler.cuh"
#include "cuda/device/ptx/tma.cuh"
#include "cuda/device/sm90/ring.cuh"

namespace tilemul::device::sm90 {

template <Constants kernel>
__forceinline__ Scheduler<kernel.splits> make_scheduler(const Params& params) {
  return {params.work, ptx::block_index() / cluster_blocks<kernel>,
          ptx::block_count() / cluster_blocks<kernel>};
}

// The blocks of the cluster that need the same boxes as this one.
struct Sharers {
  uint32 count;
  uint32 slice;  // This block's place among them.
  uint32 ranks;  // As a mask.
};

template <Constants kernel, Plane plane>
__forceinline__ Sharers sharers_of() {
  constexpr uint32 rows = kernel.tiling.cluster_rows;
  constexpr uint32 one_column = (1U << rows) - 1;
  constexpr uint32 one_row = ((1U << cluster_blocks<kernel>)-1) / one_column;
  const uint32 row = cluster_rank<kernel>() % rows;
  const uint32 column = cluster_rank<kernel>() / rows;
  if (plane.follows_columns) return {.count = rows, .slice = row, .ranks = one_column << (column * rows)};
  return {.count = cluster_blocks<kernel> / rows, .slice = column, .ranks = one_row << row};
}

// How many of the tile's rows or columns are loaded, by all its sharers together.
template <Plane plane>
__forceinline__ int32 loaded_extent(const Params& params, Position origin) {
  constexpr int32 extent = plane.boxes * plane.box_extent;
  if (plane.mn_major) return extent;
  const int32 left =
      plane.follows_columns ? params.epilogue.columns - origin.column : params.epilogue.rows - origin.row;
  return greatest(least(left, extent), 0);
}

template <Constants kernel, int index = 0>
__forceinline__ uint32 arriving_bytes(const Params& params, Position origin) {
  if constexpr (index == kernel.plane_count) {
    return 0;
  } else {
    return loaded_extent<kernel.planes[index]>(params, origin) * slab_depth_bytes * kernel.slabs +
           arriving_bytes<kernel, index + 1>(params, origin);
  }
}

// Loads this block's slices of plane `index` and all later ones.
template <Constants kernel, int index = 0>
__forceinline__ void load_planes(const Params& params, Position origin, uint32 step, uint32 stage,
                                 uint32 full) {
  constexpr Plane plane = kernel.planes[index];
  constexpr int slab_depth = slab_depth_bytes / size_of(kernel.input);
  const PlaneParams& source = params.planes[index];
  const Sharers sharers = sharers_of<kernel, plane>();
  const auto first_line = static_cast<int32>(sharers.slice) * plane.slice_lines;
  const int32 lines = plane.mn_major ? plane.slice_lines : loaded_extent<plane>(params, origin) - first_line;
  const TensorMap& map = params.plane_maps[index][lines < plane.slice_lines ? edge_slice : whole_slice];
  const uint32 first_box = stage + plane.offset_bytes + sharers.slice * (plane.box_bytes / sharers.count);
  if (lines > 0) {
#pragma unroll
    for (int slab = 0; slab < kernel.slabs; ++slab) {
#pragma unroll 1
      for (int box = 0; box < plane.boxes; ++box) {
        const int32 k = (static_cast<int32>(step) * kernel.slabs + slab) * slab_depth;
        const int32 mn = (plane.follows_columns ? origin.column : origin.row) + box * plane.box_extent;
        const uint32 destination = first_box + slab * kernel.slab_bytes + box * plane.box_bytes;
        const ptx::Coordinates at{.inner = plane.mn_major ? mn : k,
                                  .outer = (plane.mn_major ? k : mn) + first_line,
                                  .inner_batch = origin.inner_batch * source.inner_batch_step,
                                  .outer_batch = origin.outer_batch * source.outer_batch_step};
        if (sharers.count == 1) {
          ptx::load_box(destination, map, at, full, source.l2_policy);
        } else {
          ptx::multicast_box(destination, map, at, full, static_cast<uint16>(sharers.ranks),
                             source.l2_policy);
        }
      }
    }
  }
  if constexpr (index + 1 < kernel.plane_count)
    load_planes<kernel, index + 1>(params, origin, step, stage, full);
}

template <Constants kernel>
__forceinline__ void produce(const Params& params) {
  Ring<kernel> ring;
  auto scheduler = make_scheduler<kernel>(params);
  for (Work work{}; scheduler.next(work);) {
    const Position origin = locate(params.work.order, kernel.tiling, work.tile, cluster_rank<kernel>());
    const uint32 bytes = arriving_bytes<kernel>(params, origin);
    // As late as can be. After the first tile it returns at once.
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (uint32 step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
      const uint32 stage = ptx::shared_base() + ring.stage() * Ring<kernel>::stage_bytes;
      load_planes<kernel>(params, origin, step, stage, ring.acquire(bytes));
    }
  }
  // The next kernel's launch and set-up overlap what is left: the last stages and the store.
  ptx::let_next_kernel_start();
  if constexpr (cluster_blocks < kernel >> 1) ring.drain();
}

}  // namespace tilemul::device::sm90
