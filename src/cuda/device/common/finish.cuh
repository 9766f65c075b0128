// Adds up the partial sums of shared tiles, in the order of K, and applies the epilogue. With K = 0 there are
// no partial sums, and this is the whole multiply.
//
// A slot holds one row-major tile for each block of the cluster. A gated tile has its gate columns first.
#pragma once

#include "cuda/device/common/epilogue.cuh"
#include "cuda/device/common/itinerary.cuh"
#include "cuda/device/common/sweep.cuh"

namespace tilemul::device {

template <Term term, class Number>
__forceinline__ Number load_addend(const Strided& array, Position at, bool up) {
  if constexpr (!term.is_present()) {
    return 0;
  } else {
    const auto* address = address_of<BitsOf<term.element>>(array, at) + (up ? array.up_offset : 0);
    return widen<term.element, Number>(ptx::load_global(address));
  }
}

template <Term term>
__forceinline__ float load_factor(const Factors& factors, Position at, int32 line, bool up) {
  if constexpr (!term.is_present()) {
    return 1;
  } else {
    return widen<term.element, float>(
        ptx::load_global(factors_of<BitsOf<term.element>>(factors, at, line, up)));
  }
}

constexpr Position transposed(Position at) {
  return {.row = at.column,
          .column = at.row,
          .inner_batch = at.inner_batch,
          .outer_batch = at.outer_batch,
          .end_row = at.end_column,
          .end_column = at.end_row};
}

template <Formula formula>
__forceinline__ void finish(const FinishParams& params) {
  using Number = typename Epilogue<formula>::Number;
  using Chunk = Vector<Choose<is_integer(formula.sum), int32, float>, finish_chunk_columns>;
  using Total = Choose<is_integer(formula.sum), int64, float>;
  constexpr int halves = is_gated(formula.activation) ? 2 : 1;

  const WorkPlan& work = params.work;
  const EpilogueParams& arrays = params.epilogue;
  const uint32 tile_rows = params.swapped ? params.tiling.columns : params.tiling.rows;
  const uint32 half_chunks =
      (params.swapped ? params.tiling.rows : params.tiling.columns) / finish_chunk_columns;
  const uint32 cluster_blocks = params.tiling.cluster_rows * params.tiling.cluster_columns;
  const uint64 slot_chunks = uint64{cluster_blocks} * tile_rows * halves * half_chunks;

  for_each_item(params.sweep, [&](uint64 item) {
    const uint32 chunk = take(item, half_chunks);
    const uint32 row = take(item, tile_rows);
    const uint32 rank = take(item, cluster_blocks);
    const auto tile = static_cast<uint32>(item);

    if (params.ragged != Ragged::none && tile >= count_grouped_tiles(work.groups)) return;
    const Position origin = part_of_block(locate(work, params.tiling, params.ragged, work.whole_tiles + tile),
                                          params.tiling, rank);
    Position at = params.swapped ? transposed(origin) : origin;
    at.row += static_cast<int32>(row);
    at.column += static_cast<int32>(chunk) * finish_chunk_columns;
    if (at.row >= at.end_row || at.column >= at.end_column) return;

    const uint32 start = tile * work.tile_pitch_steps.value();
    const uint32 first_slot = work.share_steps.quotient(start) + tile;
    const uint32 end_slot =
        work.tile_steps == 0 ? 0 : work.share_steps.quotient(start + work.tile_steps - 1) + tile + 1;
    const uint32 in_slot = (rank * tile_rows + row) * halves * half_chunks + chunk;
    Total totals[halves][finish_chunk_columns] = {};
#pragma unroll 8
    for (uint32 slot = first_slot; slot < end_slot; ++slot) {
#pragma unroll
      for (int half = 0; half < halves; ++half) {
        const Chunk part = ptx::load_global(static_cast<const Chunk*>(params.partials) + slot * slot_chunks +
                                            in_slot + half * half_chunks);
#pragma unroll
        for (int i = 0; i < finish_chunk_columns; ++i) totals[half][i] += part.values[i];
      }
    }

    const Epilogue<formula> epilogue(arrays);
    const float a_scale =
        load_factor<formula.a_scale>(arrays.a_scale, at, source_row<formula>(arrays, at.row), false);
    const float row_weight = load_factor<formula.row_weights>(arrays.row_weights, at, at.row, false);
#pragma unroll
    for (int i = 0; i < finish_chunk_columns; ++i, ++at.column) {
      if (at.column >= at.end_column) break;
      Number values[halves];
#pragma unroll
      for (int half = 0; half < halves; ++half) {
        values[half] = epilogue.before_activation(
            totals[half][i], a_scale, load_factor<formula.b_scale>(arrays.b_scale, at, at.column, half == 1),
            load_addend<formula.bias, Number>(arrays.bias, at, half == 1),
            load_addend<formula.c, Number>(arrays.c, at, half == 1));
      }
      ptx::store_global(address_of<BitsOf<formula.out>>(arrays.out, at),
                        narrow<formula.out>(epilogue.result(values[0], values[halves - 1], row_weight)));
    }
  });
}

}  // namespace tilemul::device
