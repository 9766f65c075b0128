// Writes out a tile's accumulators. They go to shared memory as they are, and threads then take them a chunk
// at a time, as the finishing kernel takes partial sums. So it does not matter which warp held which: not for
// a gate and its up column, nor under sliced-K, nor where the operands were swapped.
#pragma once

#include "cuda/common/device/chunk.cuh"
#include "cuda/common/device/recompute.cuh"
#include "cuda/sm80/device/stage.cuh"

namespace tilemul::device::sm80 {

template <const Constants& kernel>
class TileOutput {
 public:
  using Accumulator = AccumulatorOf<kernel.epilogue.sum>;

  static __forceinline__ void recompute_extremes(const Params& params, const Work& work, Position origin,
                                                 Accumulators<kernel, Accumulator>& accum) {
    if constexpr (kernel.method == Method::decoded && Decoder<kernel.decoding>::has_extreme_scales) {
      using Place = ThreadCoord<kernel>;
      constexpr Recomputing shape{.decoding = kernel.decoding,
                                  .right = kernel.decoding.result,
                                  .right_mn_major = kernel.right.mn_major,
                                  .right_gathered = kernel.right.gathered,
                                  .step_depth = kernel.scheduling.tile_k,
                                  .k_slices = kernel.k_slices,
                                  .row_blocks = kernel.row_blocks(),
                                  .columns = kernel.column_blocks() * block_columns};
      const auto line = [](uint32 in_tile, uint32 extent, int32 start, int32 end) {
        const int32 index = start + static_cast<int32>(in_tile % extent);
        return Line{index, in_tile >= extent, index < end};
      };
      const auto row_at = [&](int32 block, int32 row) {
        return line(Place::first_row() + block * block_rows + row, kernel.left.extent, origin.row,
                    origin.end_row);
      };
      const auto column_at = [&](int32 column) {
        return line(Place::first_column() + column, kernel.right.extent, origin.column, origin.end_column);
      };
      Recomputation<shape, Params>(params, work, origin, Place::k_slice())
          .run([&](int block, int i) -> float& { return accum[block][i / block_accums][i % block_accums]; },
               row_at, column_at);
    }
  }

  template <int pass>
  static __forceinline__ void share(const Accumulators<kernel, Accumulator>& accum) {
    using Place = ThreadCoord<kernel>;
    const uint32 warp_m = kernel.swapped ? Place::first_column() : Place::first_row();
    const uint32 skipped_m = warp_m - warp_m / kernel.passes + pass * kernel.run_m();
    for_each_block<kernel>([&](int row_block, int column_block) {
      if ((kernel.swapped ? column_block * block_columns : row_block * block_rows) / kernel.run_m() != pass)
        return;
#pragma unroll
      for (int i = 0; i < block_accums; i += 2) {
        const uint32 row = Place::row() + row_block * block_rows + i * 4;
        const uint32 column = Place::column() + column_block * block_columns;
        const Accumulator* const pair = accum[row_block][column_block] + i;
        if constexpr (kernel.swapped) {
          ptx::store_shared(address(Place::k_slice(), column - skipped_m, row), pair[0]);
          ptx::store_shared(address(Place::k_slice(), column - skipped_m + 1, row), pair[1]);
        } else {
          ptx::store_shared(address(Place::k_slice(), row - skipped_m, column),
                            Vector<Accumulator, 2>{{pair[0], pair[1]}});
        }
      }
    });
  }

  // `origin` is in the result's own orientation.
  static __forceinline__ void store(const ChunkEpilogue<kernel.epilogue>& epilogue, Position origin,
                                    uint32 pass) {
    if constexpr (kernel.epilogue.reduces(Along::m)) reduce<Along::m>(epilogue, origin, pass);
    if constexpr (kernel.epilogue.reduces(Along::n)) reduce<Along::n>(epilogue, origin, pass);
    if constexpr (kernel.epilogue.reduces()) ptx::sync_block();

    constexpr uint32 row_chunks = half_columns / finish_chunk_columns;
    constexpr uint32 chunks = kernel.pass_m() * row_chunks;
    // All of a batch's loads come before its stores, so that they overlap even though an input may be a
    // result.
    constexpr int most = sizeof(Accumulator) == 4 ? kernel.batch_chunks : 1;
    constexpr int batch = most >= 4 && chunks % (4 * kernel.threads()) == 0   ? 4
                          : most >= 2 && chunks % (2 * kernel.threads()) == 0 ? 2
                                                                              : 1;
#pragma unroll 1
    for (uint32 first = ptx::thread_index(); first < chunks; first += batch * kernel.threads()) {
      typename ChunkEpilogue<kernel.epilogue>::Results results[batch];
      Position places[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const uint32 chunk = first + i * kernel.threads();
        const uint32 m = kernel.out_m_major ? chunk % kernel.pass_m() : chunk / row_chunks;
        const uint32 n =
            (kernel.out_m_major ? chunk / kernel.pass_m() : chunk % row_chunks) * finish_chunk_columns;
        places[i] = origin;
        places[i].row += static_cast<int32>(m_in_tile(m, pass));
        places[i].column += static_cast<int32>(n);
        Chunk totals[halves];
#pragma unroll
        for (int half = 0; half < halves; ++half) totals[half] = total(m, n + half * half_columns);
        results[i] = epilogue.run(places[i], totals);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) epilogue.store(places[i], results[i]);
    }
  }

  // In the layout that common/device/finish.cuh reads.
  static __forceinline__ void store_partial(void* partials, uint32 slot, Position origin, uint32 pass) {
    constexpr uint32 row_chunks = kernel.result_n() / finish_chunk_columns;
    const uint32 rows = least(origin.end_row - origin.row, kernel.result_m());
    const uint32 chunks = (kernel.passes == 1 ? rows : kernel.pass_m()) * row_chunks;
    Chunk* const first = static_cast<Chunk*>(partials) + uint64{slot} * (kernel.result_m() * row_chunks);
#pragma unroll 2
    for (uint32 chunk = ptx::thread_index(); chunk < chunks; chunk += kernel.threads()) {
      const uint32 m = chunk / row_chunks;
      if (kernel.passes > 1 && m_in_tile(m, pass) >= rows) break;
      ptx::store_global(first + (chunk + (m_in_tile(m, pass) - m) * row_chunks),
                        total(m, chunk % row_chunks * finish_chunk_columns));
    }
  }

 private:
  using Chunk = Vector<Accumulator, finish_chunk_columns>;
  static constexpr int halves = kernel.epilogue.halves();
  static constexpr int half_columns = kernel.result_n() / halves;

  static_assert(kernel.passes <= 2);

  // Of row `m` of shared memory.
  static __forceinline__ uint32 m_in_tile(uint32 m, uint32 pass) {
    return kernel.passes == 1 ? m : m + (m / kernel.run_m() + pass) * kernel.run_m();
  }

  static __forceinline__ uint32 address(uint32 part, uint32 m, uint32 n) {
    return ptx::shared_base() + (part * kernel.pass_m() + m) * kernel.sum_pitch_bytes() +
           n * uint32{sizeof(Accumulator)};
  }

  template <int count = finish_chunk_columns>
  static __forceinline__ Vector<Accumulator, count> total(uint32 m, uint32 n) {
    auto sums = ptx::load_shared<Vector<Accumulator, count>>(address(0, m, n));
#pragma unroll
    for (int part = 1; part < kernel.k_slices; ++part) {
      const auto more = ptx::load_shared<Vector<Accumulator, count>>(address(part, m, n));
#pragma unroll
      for (int i = 0; i < count; ++i) sums.values[i] += more.values[i];
    }
    return sums;
  }

  // A thread takes a span at a time.
  template <Along axis>
  static __forceinline__ void reduce(const ChunkEpilogue<kernel.epilogue>& epilogue, Position origin,
                                     uint32 pass) {
    constexpr bool along_m = axis == Along::m;
    constexpr uint32 span = along_m ? kernel.m_span : kernel.n_span;
    constexpr uint32 lines = along_m ? half_columns : kernel.pass_m();
#pragma unroll 1
    for (uint32 item = ptx::thread_index(); item < kernel.pass_m() * half_columns / span;
         item += kernel.threads()) {
      const uint32 m = along_m ? item / lines * span : item % lines;
      const uint32 n = along_m ? item % lines : item / lines * span;
      Position first = origin;
      first.row += static_cast<int32>(m_in_tile(m, pass));
      first.column += static_cast<int32>(n);
      epilogue.template reduce<axis>(first, span, [&](int32 i, int half) {
        return total<1>(m + (along_m ? i : 0), n + (along_m ? 0 : i) + half * half_columns).values[0];
      });
    }
  }
};

}  // namespace tilemul::device::sm80
