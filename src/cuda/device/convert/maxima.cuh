// Joins the maxima of the patches that share a block: across lanes, then warps, then the cluster.
#pragma once

#include "cuda/device/convert/interface.cuh"
#include "cuda/device/ptx/memory.cuh"
#include "cuda/device/ptx/thread.cuh"

namespace tilemul::device::convert {

// A thread's place in its tile.
struct Seat {
  uint32 row;
  uint32 column;
};

template <Kernel kernel>
__forceinline__ void join_lanes(formats::Lanes& maxima, int cells) {
  constexpr int column_lanes = least(kernel.columns.span, kernel.columns.lanes);
  constexpr int row_lanes = least(kernel.rows.span, kernel.rows.lanes);
  constexpr int lane_bits = (column_lanes - 1) | (row_lanes - 1) * kernel.columns.lanes;
  const auto lane = static_cast<int>(ptx::thread_index() % warp_threads);
#pragma unroll
  for (int bit = 1; bit < warp_threads; bit *= 2) {
#pragma unroll
    for (int i = 0; i < formats::run_length; ++i) {
      if ((lane_bits & bit) != 0 && i < cells)
        maxima[i] = greatest(maxima[i], ptx::shuffle(maxima[i], lane ^ bit));
    }
  }
}

template <Kernel kernel>
__forceinline__ void join_warps(formats::Lanes& maxima, int cells, Seat seat) {
  constexpr uint32 table_bytes = 4 * kernel.table_words();
  constexpr uint32 step_bytes = 4 * kernel.block_threads();
  const uint32 first_byte = 4 * ptx::thread_index();
  uint32 table = ptx::shared_base();
  for (uint32 at = first_byte; at < kernel.shared_bytes(); at += step_bytes)
    ptx::store_shared(table + at, 0U);
  if constexpr (kernel.cluster_blocks > 1) {
    ptx::sync_cluster_and_memory();
  } else {
    ptx::sync_block();
  }

  const uint32 span = seat.row / kernel.rows.span * (kernel.columns.threads / kernel.columns.span) +
                      seat.column / kernel.columns.span;
  const uint32 entry = span * 4 * formats::run_length;
  const bool leads_lanes = seat.row % least(kernel.rows.span, kernel.rows.lanes) == 0 &&
                           seat.column % least(kernel.columns.span, kernel.columns.lanes) == 0;
#pragma unroll
  for (int i = 0; i < formats::run_length; ++i) {
    if (leads_lanes && i < cells) ptx::raise_shared(table + entry + 4 * i, maxima[i]);
  }
  ptx::sync_block();

  if constexpr (kernel.cluster_blocks > 1) {
    for (uint32 at = first_byte; at < table_bytes * kernel.cluster_blocks; at += step_bytes) {
      const uint32 word = table + at % table_bytes;
      ptx::raise_in_block(word + table_bytes, at / table_bytes, ptx::load_shared<uint32>(word));
    }
    ptx::sync_cluster_and_memory();
    table += table_bytes;
  }
#pragma unroll
  for (int i = 0; i < formats::run_length; ++i) {
    if (i < cells) maxima[i] = ptx::load_shared<uint32>(table + entry + 4 * i);
  }
}

// Every thread of the cluster calls it, and gets the maxima of its whole span.
template <Kernel kernel>
__forceinline__ formats::Lanes joined_maxima(formats::Lanes maxima, int cells, Seat seat) {
  join_lanes<kernel>(maxima, cells);
  if constexpr (kernel.table_words() > 0) join_warps<kernel>(maxima, cells, seat);
  return maxima;
}

}  // namespace tilemul::device::convert
