// The loaders: the producer's three spare warps, which bring what TMA cannot address. That is scales of any
// type and strides, and rows that are gathered through an index.
//
// Each loader serves every third step, and so has three steps' time for its loads.
#pragma once

#include "cuda/device/sm90/scale_copy.cuh"
#include "cuda/device/sm90/tickets.cuh"

namespace tilemul::device::sm90 {

// The rows of `a` that a tile takes through the index. Eight neighbouring lanes copy each line.
template <Constants kernel>
class Gather {
 public:
  __forceinline__ Gather(const Params& params, Position origin) {
    if constexpr (plane.gathered) {
      const int32 first = plane.follows_columns ? origin.column : origin.row;
      const int32 end = plane.follows_columns ? origin.end_column : origin.end_row;
      lines_ = least(end - first, int32{plane.box_extent});
#pragma unroll
      for (int i = 0; i < lane_rows; ++i) {
        const int32 row = least(first + i * warp_threads + static_cast<int32>(lane_index()), end - 1);
        rows_[i] = static_cast<uint32>(index_at(params.epilogue.gathered_rows, row));
      }
    }
  }

  __forceinline__ void copy(const Params& params, uint32 step, const Ring<kernel>& ring) const {
    if constexpr (plane.gathered) {
#pragma unroll
      for (int i = 0; i < lane_rows; ++i) {
#pragma unroll 2
        for (int first = 0; first < least(int{warp_threads}, plane.box_extent - i * warp_threads);
             first += lines_at_once) {
          const uint32 lane = first + lane_index() / line_units;
          const uint32 row = ptx::shuffle(rows_[i], static_cast<int>(lane));
          const uint32 line = i * warp_threads + lane;
          if (static_cast<int32>(line) < lines_) copy_line(params, step, row, ring.address(), line);
        }
      }
      ptx::hold_for_copies(ring.full());
    }
  }

 private:
  static constexpr Plane plane = kernel.planes[kernel.swapped ? kernel.plane_count - 1 : 0];
  static constexpr int lane_rows = (plane.box_extent + warp_threads - 1) / warp_threads;
  static constexpr int line_units = slab_depth_bytes / unit_bytes;
  static constexpr int lines_at_once = warp_threads / line_units;

  static __forceinline__ void copy_line(const Params& params, uint32 step, uint32 row, uint32 stage,
                                        uint32 line) {
    constexpr int element_bytes = slab_depth_bytes / plane.layer_depth;
    const uint32 in_line = lane_index() % line_units * unit_bytes;
    const uint8* const source = static_cast<const uint8*>(params.gathered) + row * params.gathered_row_bytes;
#pragma unroll
    for (int layer = 0; layer < plane.layers; ++layer) {
      const auto k =
          static_cast<int32>(step * plane.step_depth + layer * plane.layer_depth + in_line / element_bytes);
      const int32 elements = least(greatest(params.work.depth - k, 0), unit_bytes / element_bytes);
      ptx::copy_unit(
          stage + plane.offset_bytes + layer * plane.layer_bytes + swizzled<slab_depth_bytes>(line, in_line),
          source + int64{elements > 0 ? k : 0} * element_bytes, elements * element_bytes);
    }
  }

  int32 lines_ = 0;
  uint32 rows_[lane_rows] = {};
};

// `turn` counts down to the loader's next step.
template <Constants kernel>
__forceinline__ void load(const Params& params, Ring<kernel>& ring, uint32 loader, uint32& turn) {
  // A barrier's parity tells only one lap from the next. A loader is never further ahead than that if stages
  // are released in order, and there are three. Otherwise it keeps to its own stages, and so sees all their
  // phases.
  constexpr bool keeps_stages = kernel.pingpong || kernel.stages < loader_warps;
  // With no stage of its own, nothing would keep it up with the tickets.
  if (kernel.stages < loader_warps && loader >= kernel.stages) return;
  // Without groups, the first addresses are worked out while the previous kernel ends.
  bool has_waited = kernel.dealing.ragged != Ragged::none;
  if (has_waited) ptx::wait_for_previous_kernel();
  Route<kernel> route(params.work);
  for (Work work{}; route.next(work);) {
    const Position origin = route.origin(work);
    const Gather<kernel> gather(params, origin);
    ScaleCopy<kernel, false> left(params, origin);
    ScaleCopy<kernel, true> right(params, origin);
#pragma unroll 1
    for (uint32 step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
      const bool is_mine = keeps_stages ? ring.stage() % loader_warps == loader : turn == 0;
      turn = turn == 0 ? loader_warps - 1 : turn - 1;
      if (!is_mine) continue;
      if (!has_waited) ptx::wait_for_previous_kernel();
      has_waited = true;
      left.fetch(params, step);
      right.fetch(params, step);
      ring.wait_until_empty();
      gather.copy(params, step, ring);
      const int32 depth = work.depth - static_cast<int32>(step) * kernel.dealing.step_depth;
      left.store(ring, step, depth);
      right.store(ring, step, depth);
      ptx::sync_warp();
      if (lane_index() == 0) {
        ptx::arrive_expecting(ring.full(), left.arriving_bytes() + right.arriving_bytes());
      } else if constexpr (warp_arrivals > 1) {
        ptx::arrive(ring.full());
      }
    }
  }
}

}  // namespace tilemul::device::sm90
