// Adds up the partial sums of shared tiles, in the order of K, and applies the epilogue. With K = 0 there are
// no partial sums, and this is the whole multiply. Each axis that is reduced takes a launch of its own,
// before the one that stores the matrices.
//
// A slot holds one row-major tile for each block of the cluster. A gated tile has its gate columns first.
#pragma once

#include "cuda/common/device/chunk.cuh"
#include "cuda/common/device/static_tile_scheduler.cuh"
#include "cuda/common/device/sweep.cuh"

namespace tilemul::device {

// An item is a run of `rows` by `columns` elements of a tile.
template <EpilogueConfig config>
class FinishItem {
 public:
  __forceinline__ FinishItem(const FinishParams& params, uint64 item, uint32 rows, uint32 columns)
      : params_(params),
        tile_rows_(params.swapped ? params.tiling.tile_n : params.tiling.tile_m),
        tile_columns_(params.swapped ? params.tiling.tile_m : params.tiling.tile_n),
        cluster_blocks_(params.tiling.cluster_m * params.tiling.cluster_n),
        column_(take(item, tile_columns_ / columns) * columns),
        row_(take(item, tile_rows_ / rows) * rows),
        rank_(take(item, cluster_blocks_)),
        tile_(static_cast<uint32>(item)) {}

  // Finds its first element, and returns whether that lies inside the result.
  __forceinline__ bool find(Position& at) const {
    const WorkPlan& work = params_.work;
    if (params_.ragged != Ragged::none && tile_ >= count_grouped_tiles(work.groups)) return false;
    const Position origin = part_of_block(
        locate(work, params_.tiling, params_.ragged, work.whole_tiles + tile_), params_.tiling, rank_);
    at = params_.swapped ? transposed(origin) : origin;
    at.row += static_cast<int32>(row_);
    at.column += static_cast<int32>(column_);
    return at.row < at.end_row && at.column < at.end_column;
  }

  using Total = Choose<is_integral(config.sum), int64, AccumulatorOf<config.sum>>;

  // For `count` columns of each half, so many rows and columns from the item's first element.
  template <int count>
  __forceinline__ void add_up(uint32 row, uint32 column,
                              Vector<Total, count> (&totals)[config.halves()]) const {
    using Sum = AccumulatorOf<config.sum>;
    const WorkPlan& work = params_.work;
    const uint32 pitch = config.halves() * tile_columns_;
    const uint64 slot_sums = uint64{cluster_blocks_} * tile_rows_ * pitch;
    const Sum* const first = static_cast<const Sum*>(params_.partials) +
                             ((rank_ * tile_rows_ + row_ + row) * pitch + column_ + column);
    // Only a loop whose count is known beforehand has several loads in flight.
    const uint32 parts = work.part_slots.quotient(work.slots);
#pragma unroll 8
    for (uint32 index = 0; index < parts; ++index) {
      const uint32 slot = index * work.shared_tiles + tile_;
#pragma unroll
      for (int half = 0; half < config.halves(); ++half) {
        const auto part = ptx::load_global(
            reinterpret_cast<const Vector<Sum, count>*>(first + slot * slot_sums + half * tile_columns_));
#pragma unroll
        for (int i = 0; i < count; ++i) totals[half].values[i] += part.values[i];
      }
    }
  }

 private:
  const FinishParams& params_;
  uint32 tile_rows_;
  uint32 tile_columns_;
  uint32 cluster_blocks_;
  uint32 column_;
  uint32 row_;
  uint32 rank_;
  uint32 tile_;
};

template <EpilogueConfig config, Along axis>
__forceinline__ void reduce_spans(const FinishParams& params, const ChunkEpilogue<config>& epilogue) {
  for_each_item(params.sweep, [&](uint64 index) {
    const FinishItem<config> item(params, index, axis == Along::m ? params.span : 1,
                                  axis == Along::n ? params.span : 1);
    Position first{};
    if (!item.find(first)) return;
    epilogue.template reduce<axis>(first, static_cast<int32>(params.span), [&](int32 i, int half) {
      Vector<typename FinishItem<config>::Total, 1> totals[config.halves()] = {};
      item.add_up(axis == Along::m ? i : 0, axis == Along::n ? i : 0, totals);
      return totals[half].values[0];
    });
  });
}

template <EpilogueConfig config>
__forceinline__ void finish(const WithArrays<FinishParams, EpilogueArray, config.array_count>& params) {
  const ChunkEpilogue<config> epilogue(params.epilogue, params.arrays, false);
  if constexpr (config.reduces(Along::m)) {
    if (params.reduced == Along::m) return reduce_spans<config, Along::m>(params, epilogue);
  }
  if constexpr (config.reduces(Along::n)) {
    if (params.reduced == Along::n) return reduce_spans<config, Along::n>(params, epilogue);
  }
  for_each_item(params.sweep, [&](uint64 index) {
    const FinishItem<config> item(params, index, 1, finish_chunk_columns);
    Position at{};
    if (!item.find(at)) return;
    Vector<typename FinishItem<config>::Total, finish_chunk_columns> totals[config.halves()] = {};
    item.add_up(0, 0, totals);
    epilogue.store(at, epilogue.run(at, totals));
  });
}

}  // namespace tilemul::device
