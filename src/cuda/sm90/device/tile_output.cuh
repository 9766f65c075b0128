// Writes out a consumer's accumulators: through the epilogue, subtile by subtile, or as split-K partial sums.
#pragma once

#include "cuda/common/device/recompute.cuh"
#include "cuda/sm90/device/epilogue_inputs.cuh"
#include "cuda/sm90/device/quantizer.cuh"
#include "cuda/sm90/device/source_subtile.cuh"

namespace tilemul::device::sm90 {

template <const Constants& kernel, int index, EpilogueOutput result = kernel.epilogue.results[index]>
using Writer = Choose<result.is_reduction(),
                      Choose<(result.reduced == Along::n) != kernel.swapped, RowReducer<kernel, index>,
                             ColumnReducer<kernel, index>>,
                      Choose<result.is_quantized(), Quantizer<kernel, index>, MatrixWriter<kernel, index>>>;

template <const Constants& kernel, class Indices = SequenceOf<kernel.epilogue.result_count>>
struct Writers;

template <const Constants& kernel, int... results>
struct Writers<kernel, Sequence<results...>> : Writer<kernel, results>... {
  template <int index>
  static constexpr bool is_matrix = kernel.epilogue.results[index].kind == ResultKind::matrix;

  // Matrices come last, because narrowing a value frees its register.
  __forceinline__ void take(const auto& subtile, const auto& values) {
    ((is_matrix<results> ? void() : Writer<kernel, results>::take(subtile, values[results])), ...);
    ((is_matrix<results> ? Writer<kernel, results>::take(subtile, values[results]) : void()), ...);
  }

  __forceinline__ void write(const auto& subtile, StoreBuffers<kernel>& buffers) const {
    (Writer<kernel, results>::write(subtile, buffers), ...);
  }

  __forceinline__ void finish(const KernelParams<kernel>& params, ThreadCoord<kernel> coord, Position origin,
                              StoreBuffers<kernel>& buffers) {
    (Writer<kernel, results>::finish(params, coord, origin, buffers), ...);
  }
};

template <const Constants& kernel>
class TileOutput {
 public:
  // Construct early, so that the vectors are on their way during the mainloop.
  __forceinline__ TileOutput(const KernelParams<kernel>& params, ThreadCoord<kernel> coord, const Work& work,
                             Position origin)
      : params_(params),
        coord_(coord),
        origin_(origin),
        is_empty_group_(kernel.scheduling.ragged == Ragged::depth && work.depth == 0),
        vectors_(params, coord, origin) {}

  // Call straight after the mainloop, before ClusterSplitK's reduction.
  __forceinline__ void recompute_extremes(const Work& work, Accumulators<kernel>& accum) const {
    if constexpr (kernel.feed == Feed::decoded && DecoderOf<kernel.decoding>::has_extreme_scales) {
      constexpr Recomputing shape{
          .decoding = kernel.decoding,
          .right = kernel.right_input,
          .right_scale = kernel.right_scales.slots > 0 ? kernel.right_scales.element : no_dtype,
          .right_mn_major = kernel.right.mn_major,
          .right_gathered = kernel.gathers(),
          .step_depth = kernel.scheduling.tile_k,
          .k_slices = kernel.k_slices,
          .row_blocks = kernel.row_blocks,
          .columns = kernel.mma_columns};
      const auto row_at = [&](int32 block, int32 row) {
        const int32 in_tile = coord_.first_row() + block % blocks * mma_rows +
                              static_cast<int32>(coord_.warp) * warp_rows + row;
        const int32 index = origin_.row + in_tile;
        return Line{index, block >= blocks, in_tile < tiling.tile_m && index < origin_.end_row};
      };
      const auto column_at = [&](int32 column) {
        const int32 index = origin_.column + column % tiling.tile_n;
        return Line{index, column >= tiling.tile_n, index < origin_.end_column};
      };
      Recomputation<shape, Params>(params_, work, origin_, coord_.k_slice())
          .run([&](int block, int i) -> float& { return accum[block][i]; }, row_at, column_at);
    }
  }

  // Takes the sources' stages from the pipeline, if there are any.
  __forceinline__ void store(const Accumulators<kernel>& accum, const SourceRing<kernel>& ring,
                             Pipeline<kernel>& pipeline) const {
    constexpr int full_subtiles = tiling.tile_n / kernel.store.columns;
    check_table_rows();
    vectors_.publish(coord_);
    StoreBuffers<kernel> buffers(coord_);
    Writers<kernel> writers;
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      if constexpr (full_subtiles > 0) {
#pragma unroll
        for (int subtile = 0; subtile < full_subtiles; ++subtile) {
          if (!is_skipped(subtile))
            store_subtile<false>(accum, ring, pipeline, writers, buffers, block, subtile);
        }
      }
      if constexpr (tiling.tile_n % kernel.store.columns > 0) {
        if (!is_skipped(full_subtiles))
          store_subtile<true>(accum, ring, pipeline, writers, buffers, block, full_subtiles);
      }
    }
    writers.finish(params_, coord_, origin_, buffers);
    // Otherwise the last box's barrier has come after every read of the vectors and of ClusterSplitK's sums.
    if constexpr (!kernel.epilogue.stores_only_matrices()) {
      ptx::fence_shared_for_tma();
      coord_.sync_consumer();
    }
  }

  // In common/device/finish.cuh's layout. Each warp's store fills whole sectors, swapped or not.
  __forceinline__ void store_partial(const Accumulators<kernel>& accum, uint32 slot) const {
    constexpr int lines = tiling.tile_m * kernel.row_halves();
    constexpr int row_stride = kernel.swapped ? 1 : kernel.mma_columns;
    constexpr int column_stride = kernel.swapped ? lines : 1;
    const int32 first_row = coord_.first_row() + coord_.row();
    const int32 rows_left = least(int32{tiling.tile_m}, origin_.end_row - origin_.row) - first_row;
    Accumulator<kernel>* const first =
        static_cast<Accumulator<kernel>*>(params_.partials) +
        (uint64{slot} * multicast_blocks<kernel> + StaticTileScheduler<kernel.scheduling>::multicast_rank()) *
            (lines * kernel.mma_columns) +
        (first_row * row_stride + coord_.column() * column_stride);
#pragma unroll
    for (int block = 0; block < kernel.row_blocks; ++block) {
#pragma unroll
      for (int i = 0; i < kernel.mma_columns / 2; i += 2) {
        if (block % blocks * mma_rows + row_of_accum(i) >= rows_left) continue;
        const int line = block * kernel.block_lines + row_of_accum(i);
        Accumulator<kernel>* const address = first + (line * row_stride + column_of_accum(i) * column_stride);
        if constexpr (kernel.swapped) {
          ptx::store_global(address, accum[block][i]);
          ptx::store_global(address + column_stride, accum[block][i + 1]);
        } else {
          using Pair = Vector<Accumulator<kernel>, 2>;
          ptx::store_global(reinterpret_cast<Pair*>(address),
                            Pair{{unpaired(accum[block][i]), unpaired(accum[block][i + 1])}});
        }
      }
    }
  }

 private:
  using Number = NumberOf<kernel.epilogue.number>;
  using Element = Operands<Number, kernel.epilogue.input_count>;
  static constexpr Tiling tiling = kernel.tiling();
  static constexpr int blocks = kernel.result_blocks();

  // A wide store takes an aligned pair of registers. Promoted accumulators tied to one would share a bank
  // with the wgmma's, which slows the mainloop by a tenth. Adding zero moves them; they are never -0.
  static __forceinline__ Accumulator<kernel> unpaired(Accumulator<kernel> sum) {
    return kernel.scratch_sets > 0 ? sum + Accumulator<kernel>{0} : sum;
  }

  // Whether a subtile lies beyond the group's end, and has no source to release and no partial to leave.
  __forceinline__ bool is_skipped(int subtile) const {
    constexpr bool may_skip =
        kernel.column_step > 0 && kernel.source.subtile_bytes == 0 && kernel.epilogue.stores_only_matrices();
    return may_skip && subtile > 0 && origin_.column + subtile * kernel.store.columns >= origin_.end_column;
  }

  __forceinline__ void check_table_rows() const {
    for_each_index<kernel.epilogue.input_count>([&]<int index>() {
      constexpr EpilogueInput input = kernel.epilogue.inputs[index];
      if constexpr (input.kind == InputKind::table) {
        vectors_.template get<first_input_vector + input.index>().check_rows(params_.epilogue,
                                                                             params_.arrays[index], origin_);
        ptx::sync_warp();
      }
    });
  }

  // From here on, `index` and `index + 1` are two of a block's values, and `first` locates value 0.
  __forceinline__ void read_accumulators(const Accumulators<kernel>& accum, int block, int index,
                                         Element (&elements)[2]) const {
    constexpr bool has_a_scale = kernel.epilogue.a_scale.is_present();
    constexpr bool has_b_scale = kernel.epilogue.b_scale.is_present();
#pragma unroll
    for (int half = 0; half < kernel.epilogue.halves(); ++half) {
      const auto a_scale = vectors_.template get<a_scale_vector>().pair(block, index, false);
      const auto b_scale = vectors_.template get<b_scale_vector>().pair(block, index, half == 1);
      const int sum_block = block + (kernel.swapped ? half * blocks : 0);
      const int sum_index = index + (kernel.swapped ? 0 : half * tiling.tile_n / 2);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        elements[i].accumulator[half] = scaled<Number, has_a_scale, has_b_scale>(
            accum[sum_block][sum_index + i], is_empty_group_ ? 0 : a_scale.values[i],
            is_empty_group_ ? 0 : b_scale.values[i]);
      }
    }
  }

  template <int which>
  __forceinline__ auto input_pair(const auto& source, Position first, int block, int index, int half) const {
    constexpr EpilogueInput input = kernel.epilogue.inputs[which];
    const EpilogueArray& array = params_.arrays[which];
    if constexpr (input.access == AccessPattern::number) {
      const Number number = number_in<kernel.epilogue.number>(array);
      return Vector<Number, 2>{{number, number}};
    } else if constexpr (input.kind == InputKind::table) {
      const auto rows = vectors_.template get<first_input_vector + input.index>().pair(block, index, false);
      return take_pair<input, kernel.swapped>(array, rows, first, coord_.column(), index, half == 1);
    } else if constexpr (input.is_vector()) {
      return vectors_.template get<first_input_vector + which>().pair(block, index, half == 1);
    } else if constexpr (kernel.source.inputs[which].boxes > 0) {
      return source.template pair<which, Number>(index % (kernel.store.columns / 2), half);
    } else {
      return load_pair<input, Number>(array, first, index, half == 1);
    }
  }

  template <int which = 0>
  __forceinline__ void read_inputs(const auto& source, Position first, int block, int index,
                                   Element (&elements)[2]) const {
    if constexpr (which < kernel.epilogue.input_count) {
      const auto gates = input_pair<which>(source, first, block, index, 0);
      const auto ups =
          kernel.epilogue.inputs[which].paired ? input_pair<which>(source, first, block, index, 1) : gates;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        elements[i].inputs[which][0] = static_cast<Number>(gates.values[i]);
        elements[i].inputs[which][1] = static_cast<Number>(ups.values[i]);
      }
      read_inputs<which + 1>(source, first, block, index, elements);
    }
  }

  template <bool is_tail>
  __forceinline__ void store_subtile(const Accumulators<kernel>& accum, const SourceRing<kernel>& ring,
                                     Pipeline<kernel>& pipeline, Writers<kernel>& writers,
                                     StoreBuffers<kernel>& buffers, int block, int index) const {
    constexpr int count = Subtile<kernel, is_tail>::values_per_thread;
    constexpr int result_count = kernel.epilogue.result_count;
    const SourceSubtile<kernel, is_tail> source(ring, pipeline, coord_,
                                                block * kernel.block_subtiles() + index);
    Position first = origin_;
    first.row += coord_.first_row() + block * mma_rows;
    // Any column will do for a block outside the result. If all blocks had the same ones, ptxas would keep
    // whatever the program works out from them in registers, from the first block to the last.
    if (block > 0 && first.row >= first.end_row) first.column = 0;
    first.row += coord_.row();
    first.column += coord_.column();

    Number values[result_count][2][count];
#pragma unroll
    for (int pair = 0; pair < count; pair += 2) {
      const int value = index * kernel.store.columns / 2 + pair;
      Element elements[2];
      read_accumulators(accum, block, value, elements);
      read_inputs(source, first, block, value, elements);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int32 row = first.row + row_of_accum(value);
        const int32 column = first.column + column_of_accum(value + i);
        elements[i].locate(params_.epilogue, kernel.swapped ? column : row, kernel.swapped ? row : column);
        Number results[result_count][2];
        run_program(elements[i], results);
#pragma unroll
        for (int j = 0; j < 2 * result_count; ++j) values[j / 2][j % 2][pair + i] = results[j / 2][j % 2];
      }
    }
    const Subtile<kernel, is_tail> subtile(params_, coord_, origin_, block, index);
    writers.take(subtile, values);
    writers.write(subtile, buffers);
    source.release(params_, origin_);
  }

  const KernelParams<kernel>& params_;
  ThreadCoord<kernel> coord_;
  Position origin_;
  bool is_empty_group_;  // Its scales may then hold anything.
  TileVectors<kernel> vectors_;
};

}  // namespace tilemul::device::sm90
