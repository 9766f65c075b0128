// Copies an operand that TMA or wgmma cannot take into scratch, K-major, with rows padded to whole chunks.
#pragma once

#include "cuda/device/common/element.cuh"
#include "cuda/device/common/sweep.cuh"

namespace tilemul::device {

template <int element_bytes>
__forceinline__ void repack(const RepackParams& params) {
  using T = Bits<element_bytes>;
  constexpr int chunk_elements = repack_chunk_bytes / element_bytes;
  using Chunk = Vector<T, chunk_elements>;

  for_each_item(params.sweep, [&](uint64 item) {
    const uint32 lane = take(item, params.row_lanes);
    const uint32 chunk = take(item, params.row_chunks);
    const auto row = static_cast<int32>(take(item, params.row_groups) * params.row_lanes + lane);
    if (row >= params.rows) return;
    Chunk* destination =
        static_cast<Chunk*>(params.destination) + (item * params.rows + row) * params.row_chunks;
    const auto inner_batch = static_cast<int32>(take(item, params.inner_batches));

    const auto first = static_cast<int32>(chunk * chunk_elements);
    const T* source = address_of<T>(
        params.source,
        {.row = row, .column = first, .inner_batch = inner_batch, .outer_batch = static_cast<int32>(item)});
    Chunk elements{};
#pragma unroll
    for (int i = 0; i < chunk_elements; ++i) {
      if (first + i < params.depth)
        elements.values[i] = ptx::load_global(source + i * params.source.column_stride);
    }
    ptx::store_global(destination + chunk, elements);
  });
}

}  // namespace tilemul::device
