// The producer: one thread that fills the pipeline through TMA.
//
// The tail of K arrives as zeros. Rows and columns beyond the edge would too, but TMA takes several times as
// long over such a line as over a real one. So a K-major operand's are not loaded at all: they keep whatever
// the stage held, and their results are never stored.
#pragma once

#include "cuda/ptx/tma.cuh"
#include "cuda/sm90/device/dynamic_tile_scheduler.cuh"
#include "cuda/sm90/device/source.cuh"

namespace tilemul::device::sm90 {

template <const Constants& kernel>
__forceinline__ void prefetch_maps(const KernelParams<kernel>& params) {
#pragma unroll
  for (int operand = 0; operand < kernel.operand_count; ++operand) {
#pragma unroll
    for (int slice = whole_slice; slice <= edge_slice; ++slice) {
      if (params.operands[operand].has_map[slice]) ptx::prefetch_map(params.operand_maps[operand][slice]);
    }
  }
#pragma unroll
  for (int map = 0; map < kernel.epilogue_maps; ++map) ptx::prefetch_map(params.maps[map]);
}

// The blocks of the cluster that need the same boxes as this one.
struct Sharers {
  uint32 count;
  uint32 slice;  // This block's place among them.
  uint32 ranks;  // As a mask.
};

template <const Constants& kernel, SmemOperand operand>
__forceinline__ Sharers sharers_of() {
  if (kernel.is_pair()) return {.count = 1, .slice = 0, .ranks = 0};
  constexpr uint32 blocks = multicast_blocks<kernel>;
  constexpr uint32 rows = kernel.tiling().cluster_m;
  constexpr uint32 one_column = (1U << rows) - 1;
  constexpr uint32 one_row = ((1U << blocks) - 1) / one_column;
  const uint32 row = StaticTileScheduler<kernel.scheduling>::multicast_rank() % rows;
  const uint32 column = StaticTileScheduler<kernel.scheduling>::multicast_rank() / rows;
  if (operand.follows_columns) return {.count = rows, .slice = row, .ranks = one_column << (column * rows)};
  return {.count = blocks / rows, .slice = column, .ranks = one_row << row};
}

// How many of the tile's rows or columns are loaded, by all its sharers together.
template <const Constants& kernel, SmemOperand operand>
__forceinline__ int32 loaded_extent(Position origin) {
  constexpr int32 extent = operand.boxes * operand.box_extent;
  if (operand.gathered) return 0;
  if (operand.mn_major) return extent;
  const int32 left =
      operand.follows_columns ? origin.end_column - origin.column : origin.end_row - origin.row;
  const int32 inside = greatest(least(left, extent), 0);
  // A group can end anywhere, so no shorter box fits. Its last slice runs on into the next group.
  const bool ragged = kernel.scheduling.ragged == (operand.follows_columns ? Ragged::columns : Ragged::rows);
  return ragged ? (inside + operand.slice_lines - 1) / operand.slice_lines * operand.slice_lines : inside;
}

template <const Constants& kernel>
__forceinline__ bool loads_positions(const Work& work, uint32 step) {
  return step % greatest(kernel.position_ring.steps, 1) == 0 || step == work.first_step;
}

template <const Constants& kernel, bool in_ring, int index = 0>
__forceinline__ uint32 arriving_bytes(Position origin) {
  if constexpr (index == kernel.operand_count) {
    return 0;
  } else {
    constexpr SmemOperand operand = kernel.operands[index];
    return (operand.in_ring == in_ring ? loaded_extent<kernel, operand>(origin) : 0) *
               (operand.layers * operand.box_bytes / operand.box_extent) +
           arriving_bytes<kernel, in_ring, index + 1>(origin);
  }
}

// Calls visit(map, coordinates, offset in the stage) for this block's slice of each box of an operand.
template <const Constants& kernel, int index, class Visit>
__forceinline__ void for_each_box(const Params& params, const Work& work, Position origin, uint32 step,
                                  Visit visit) {
  constexpr SmemOperand operand = kernel.operands[index];
  const OperandParams& source = params.operands[index];
  const Sharers sharers = sharers_of<kernel, operand>();
  const auto first_line = static_cast<int32>(sharers.slice) * operand.slice_lines;
  const int32 lines = operand.mn_major && !operand.gathered
                          ? operand.slice_lines
                          : loaded_extent<kernel, operand>(origin) - first_line;
  if (lines <= 0) return;
  const TensorMap& map = params.operand_maps[index][lines < operand.slice_lines ? edge_slice : whole_slice];
  const uint32 first_box = operand.offset_bytes + sharers.slice * (operand.box_bytes / sharers.count);
  // TMA counts 4-bit codes in bytes.
  constexpr int packing_shift = operand.box_extent > operand.line_bytes ? 1 : 0;
  constexpr uint32 layer_steps = greatest(operand.layer_depth / operand.step_depth, 1);
  const int32 first_k =
      (operand.padded_groups ? padded_start(work.first_k, origin.inner_batch) : work.first_k) +
      static_cast<int32>(step / layer_steps * layer_steps) * operand.step_depth;
#pragma unroll
  for (int layer = 0; layer < operand.layers; ++layer) {
#pragma unroll 1
    for (int box = 0; box < operand.boxes; ++box) {
      const int32 k = first_k + layer * operand.layer_depth;
      const int32 mn = (operand.follows_columns ? origin.column : origin.row) + box * operand.box_extent;
      visit(map,
            ptx::Coordinates{.inner = operand.mn_major ? mn >> packing_shift : k,
                             .outer = (operand.mn_major ? k : mn) + first_line,
                             .inner_batch = origin.inner_batch * source.inner_batch_step,
                             .outer_batch = origin.outer_batch * source.outer_batch_step},
            first_box + layer * operand.layer_bytes + box * operand.box_bytes);
    }
  }
}

// Loads operand `index` and all later ones.
template <const Constants& kernel, int index = 0>
__forceinline__ void load_operands(const Params& params, const Work& work, Position origin, uint32 step,
                                   const Pipeline<kernel>& pipeline) {
  const Sharers sharers = sharers_of<kernel, kernel.operands[index]>();
  const uint64 policy = params.operands[index].l2_policy;
  constexpr bool in_ring = kernel.operands[index].in_ring;
  const uint32 start = in_ring ? position_buffer<kernel>(step) : pipeline.address();
  if (!in_ring || loads_positions<kernel>(work, step)) {
    for_each_box<kernel, index>(params, work, origin, step,
                                [&](const TensorMap& map, ptx::Coordinates at, uint32 offset) {
                                  if constexpr (kernel.is_pair()) {
                                    ptx::load_box_for_pair(start + offset, map, at, pipeline.full(), policy);
                                  } else if (sharers.count == 1) {
                                    ptx::load_box(start + offset, map, at, pipeline.full(), policy);
                                  } else {
                                    ptx::multicast_box(start + offset, map, at, pipeline.full(),
                                                       static_cast<uint16>(sharers.ranks), policy);
                                  }
                                });
  }
  if constexpr (index + 1 < kernel.operand_count)
    load_operands<kernel, index + 1>(params, work, origin, step, pipeline);
}

// Decoding leaves memory idle as the previous kernel ends, so the first weights can be on their way by then.
template <const Constants& kernel>
__forceinline__ void prefetch_weights(const Params& params) {
  constexpr uint32 early_bytes = 32 << 10;
  constexpr uint32 early_steps =
      greatest(early_bytes / (kernel.operands[0].layers * kernel.operands[0].box_bytes), 1U);
  StaticTileScheduler<kernel.scheduling> scheduler(params.work);
  Work work{};
  if (!scheduler.next(work)) return;
  const Position origin = scheduler.origin(work);
#pragma unroll 1
  for (uint32 step = work.first_step; step < work.first_step + least(work.steps, early_steps); ++step) {
    for_each_box<kernel, 0>(
        params, work, origin, step,
        [](const TensorMap& map, ptx::Coordinates at, uint32 /*offset*/) { ptx::prefetch_box(map, at); });
  }
}

template <const Constants& kernel>
__forceinline__ void produce(const KernelParams<kernel>& params, Pipeline<kernel>& pipeline) {
  if constexpr (kernel.scheduling.ragged != Ragged::none) {
    ptx::wait_for_previous_kernel();
  } else if constexpr (kernel.feed == Feed::decoded) {
    prefetch_weights<kernel>(params);
  }
  TileScheduler<kernel, true> scheduler(params.work);
  uint32 last_end = kernel.is_list ? 1 : 0;  // In a list, another problem may have come before.
  for (Work work{}; scheduler.next(work);) {
    Position origin = scheduler.origin(work);
    if constexpr (kernel.is_pair()) origin.column += ptx::block_index() % 2 * (kernel.tiling().tile_n / 2);
    const uint32 stage_bytes = arriving_bytes<kernel, false>(origin);
    const uint32 ring_bytes = arriving_bytes<kernel, true>(origin);
    // Unless the ring's turns run on unbroken from the last tile, that may still be reading either buffer.
    if constexpr (kernel.position_ring.steps > 0) {
      if ((last_end | work.first_step) % (2 * kernel.position_ring.steps) != 0)
        Pipeline<kernel>(pipeline).drain();
      last_end = work.first_step + work.steps;
    }
#pragma unroll 1
    for (uint32 step = work.first_step; step < work.first_step + work.steps; ++step, pipeline.advance()) {
      pipeline.wait_until_empty();
      const uint32 bytes = stage_bytes + (loads_positions<kernel>(work, step) ? ring_bytes : 0);
      if constexpr (kernel.is_pair()) {
        ptx::arrive_expecting_in_block(pipeline.full(), bytes, 0);
      } else {
        ptx::arrive_expecting(pipeline.full(), bytes);
      }
      // Ahead of the loop, ptxas would move it above the tile's arithmetic. Later tiles pass it at once.
      if (kernel.scheduling.ragged == Ragged::none && step == work.first_step)
        ptx::wait_for_previous_kernel();
      load_operands<kernel>(params, work, origin, step, pipeline);
      if constexpr (kernel.source.steps > 0) {
        if (source_steps<kernel>(work) > 0)
          prefetch_source<kernel>(params, origin, work.first_step + work.steps - step);
      }
    }
    if constexpr (kernel.source.steps > 0) {
      if (source_steps<kernel>(work) > 0) load_source<kernel>(params, origin, pipeline);
    }
  }
}

}  // namespace tilemul::device::sm90
