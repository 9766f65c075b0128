// The static tile scheduler: one block's sequence of work, allowing for groups and cluster split-K. Every
// role of the block runs its own copy.
#pragma once

#include "cuda/common/device/element.cuh"
#include "cuda/ptx/thread.cuh"

namespace tilemul::device {

// A group's place on the ragged axis.
struct Span {
  int32 start;
  int32 end;
};

// `group` counts from the launch's first.
__forceinline__ Span span_of(const GroupPlan& groups, int32 group) {
  const int32 index = groups.first_group + group;
  const int32 previous_end = index_at(groups.offsets, greatest(index - 1, 0));
  const int32 start = groups.rules.are_counts || index == 0 ? 0 : previous_end;
  return {.start = start, .end = greatest(index_at(groups.offsets, index), start)};
}

// Where a group starts in a repacked operand, whose K is contiguous: TMA needs whole units there.
constexpr int32 padded_start(int32 start, int32 group) {
  return (start + unit_bytes - 1) / unit_bytes * unit_bytes + group * unit_bytes;
}

__forceinline__ bool has_bad_indices(const GroupPlan& groups) {
  const auto bad =
      ptx::load_global(reinterpret_cast<const Vector<uint32, 4>*>(&groups.header->has_bad_indices));
  return (bad.values[0] | bad.values[1] | bad.values[2] | bad.values[3]) != 0;
}

__forceinline__ uint32 count_grouped_tiles(const GroupPlan& groups) {
  const uint32 strips = ptx::load_global(&groups.header->strip_count);
  return has_bad_indices(groups) ? 0 : strips * groups.strip_tiles.value();
}

// The origin of a cluster's tile, whether or not there are groups.
__forceinline__ Position locate(const WorkPlan& plan, Tiling tiling, Ragged ragged, uint32 tile) {
  if (!has_strips(ragged)) return locate(plan, tiling, tile);

  const Divisor& strip_tiles = plan.groups.strip_tiles;
  const Strip strip = ptx::load_global(plan.groups.strips + strip_tiles.quotient(tile));
  const uint32 in_raster_group = strip.place * strip_tiles.value() + strip_tiles.remainder(tile);
  const auto across = static_cast<int32>(in_raster_group % strip.raster_width);
  const auto along = static_cast<int32>(in_raster_group / strip.raster_width);
  const bool of_rows = ragged == Ragged::rows;
  return {.row = (of_rows ? strip.raster_start : 0) +
                 (of_rows ? across : along) * tiling.tile_m * tiling.cluster_m,
          .column = (of_rows ? 0 : strip.raster_start) +
                    (of_rows ? along : across) * tiling.tile_n * tiling.cluster_n,
          .inner_batch = strip.group,
          .outer_batch = 0,
          .end_row = of_rows ? strip.group_end : plan.rows,
          .end_column = of_rows ? plan.columns : strip.group_end};
}

// With groups it reads global memory, and so must come after the wait for the previous kernel.
template <SchedulerConfig scheduling>
class StaticTileScheduler {
 public:
  static constexpr uint32 multicast_blocks = scheduling.tiling.cluster_m * scheduling.tiling.cluster_n;
  static constexpr uint32 cluster_blocks = multicast_blocks * scheduling.cluster_k;

  static __forceinline__ uint32 multicast_rank() { return ptx::block_index() % multicast_blocks; }
  static __forceinline__ uint32 cluster_k_rank() { return ptx::block_index() % scheduling.cluster_k; }
  static __forceinline__ uint32 clusters() { return ptx::block_count() / cluster_blocks; }

  // Cluster split-K: narrows the work to this block's steps.
  static __forceinline__ void share_steps(Work& work) {
    if constexpr (scheduling.cluster_k > 1) {
      work.first_step = work.steps * cluster_k_rank() / scheduling.cluster_k;
      work.steps = work.steps * (cluster_k_rank() + 1) / scheduling.cluster_k - work.first_step;
    }
  }

  __forceinline__ explicit StaticTileScheduler(const WorkPlan& plan)
      : plan_(plan),
        scheduler_(plan, has_strips(scheduling.ragged) ? count_grouped_tiles(plan.groups) : plan.whole_tiles,
                   place(plan), clusters()) {}

  __forceinline__ bool next(Work& work) {
    if (!scheduler_.next(work)) return false;
    work.depth = plan_.depth;
    if constexpr (scheduling.ragged == Ragged::depth) {
      const Span span =
          span_of(plan_.groups, static_cast<int32>(plan_.order.batch_tiles.quotient(work.tile)));
      work.first_k = span.start;
      work.depth = span.end - span.start;
      // An empty group takes one step, all of which lies past its end.
      work.steps = greatest(static_cast<uint32>(work.depth + scheduling.tile_k - 1) / scheduling.tile_k, 1U);
    }
    share_steps(work);
    return true;
  }

  // Of this block's part of the tile.
  __forceinline__ Position origin(const Work& work) const {
    return part_of_block(locate(plan_, scheduling.tiling, scheduling.ragged, work.tile), scheduling.tiling,
                         multicast_rank());
  }

 private:
  static __forceinline__ uint32 place(const WorkPlan& plan) {
    const uint32 cluster = ptx::block_index() / cluster_blocks;
    return cluster - plan.first_cluster + (cluster < plan.first_cluster ? clusters() : 0);
  }

  const WorkPlan& plan_;
  Scheduler<scheduling.splits> scheduler_;
};

}  // namespace tilemul::device
