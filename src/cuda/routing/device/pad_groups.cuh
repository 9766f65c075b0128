// Lists the blocks of each expert's rows, as routing/tiles.hpp has them. A lane takes an expert. Each warp
// counts the earlier experts' blocks for itself, so none waits for another.
#pragma once

#include "cuda/common/device/index_groups.cuh"
#include "cuda/routing/device/shared_words.cuh"
#include "cuda/routing/device/tiles_interface.cuh"

namespace tilemul::device::moe {

template <TileConstants constants>
__forceinline__ void pad_groups(const TileParams& params) {
  const routing::Params& job = params.job;
  auto* const blocks = static_cast<routing::RowBlock*>(job.row_blocks.data);
  // An expert past the last has no rows.
  const auto end_of = [&](int32 expert) {
    return expert < 0 ? 0 : Gpu::load<int32>(job.offsets.at(DType::int32, 0, least(expert, job.experts - 1)));
  };
  const auto blocks_of = [&](int32 expert) {
    return static_cast<uint32>(routing::tiles_along(end_of(expert) - end_of(expert - 1)));
  };
  for_each_item(params.sweep, [&](uint64 item) {
    const auto expert = static_cast<int32>(item);
    uint32 earlier = 0;
#pragma unroll 4
    for (auto other = static_cast<int32>(lane()); other < expert; other += warp_threads)
      earlier += blocks_of(other);
    earlier = ptx::shuffle(sum_up_to_lane(earlier, lane(), ~0U), warp_threads - 1);
    const uint32 end = earlier + sum_up_to_lane(blocks_of(expert), lane(), ~0U);
    const uint32 all = ptx::shuffle(end, warp_threads - 1);

    const int32 end_row = end_of(expert);
    uint32 block = end - blocks_of(expert);
    for (int32 row = end_of(expert - 1); row < end_row; row += routing::tile_side)
      ptx::store_global(blocks + block++, routing::row_block_at(row, end_row, expert));
    if (expert < job.experts)
      Gpu::store(job.padded_offsets.at(DType::int32, 0, expert), end * routing::tile_side);
    if (item + warp_threads < params.sweep.items) return;
    for (block = all + lane(); block < params.down.value(); block += warp_threads)
      ptx::store_global(blocks + block, routing::RowBlock{});
  });
}

}  // namespace tilemul::device::moe
