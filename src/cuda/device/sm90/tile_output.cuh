// What becomes of a consumer's sums: the epilogue and the store, a piece at a time, or else a slot of partial
// sums for the finishing kernel.
#pragma once

#include "cuda/device/common/epilogue.cuh"
#include "cuda/device/sm90/addends.cuh"
#include "cuda/device/sm90/store.cuh"

namespace tilemul::device::sm90 {

template <Constants kernel>
class TileOutput {
 public:
  // Construct early, so that the bias is on its way during the K loop.
  __forceinline__ TileOutput(const Params& params, Seat<kernel> seat, Position origin)
      : params_(params), seat_(seat), origin_(origin), bias_(params.epilogue, seat, origin) {}

  __forceinline__ void store(const Epilogue<kernel.formula>& epilogue, const Sums<kernel>& sums) const {
    constexpr int full_pieces = kernel.tiling.columns / kernel.store.full.columns;
    constexpr int pieces = full_pieces + (kernel.store.tail.columns > 0 ? 1 : 0);
    bias_.publish();
#pragma unroll
    for (int block = 0; block < kernel.row_blocks; ++block) {
#pragma unroll
      for (int piece = 0; piece < full_pieces; ++piece) {
        store_piece<kernel.store.full>(epilogue, sums, block, piece, block * pieces, params_.full_piece_map);
      }
      if constexpr (pieces > full_pieces) {
        store_piece<kernel.store.tail>(epilogue, sums, block, full_pieces, block * pieces,
                                       params_.tail_piece_map);
      }
    }
  }

  // In the layout that common/finish.cuh reads. Each warp's store fills whole sectors either way round.
  __forceinline__ void store_partial(const Sums<kernel>& sums, uint32 slot) const {
    constexpr int rows = kernel.tiling.rows;
    constexpr int row_stride = kernel.swapped ? 1 : kernel.mma_columns;
    constexpr int column_stride = kernel.swapped ? rows : 1;
    const int32 first_row = seat_.first_row() + seat_.row();
    const int32 rows_left = least(rows, params_.epilogue.rows - origin_.row) - first_row;
    Sum<kernel>* const first =
        static_cast<Sum<kernel>*>(params_.partials) +
        (uint64{slot} * cluster_blocks<kernel> + cluster_rank<kernel>()) * (rows * kernel.mma_columns) +
        (first_row * row_stride + seat_.column() * column_stride);
#pragma unroll
    for (int block = 0; block < kernel.row_blocks; ++block) {
#pragma unroll
      for (int i = 0; i < kernel.mma_columns / 2; i += 2) {
        const int row = block * mma_rows + row_of_sum(i);
        if (row >= rows_left) continue;
        Sum<kernel>* const address = first + (row * row_stride + column_of_sum(i) * column_stride);
        if constexpr (kernel.swapped) {
          ptx::store_global(address, sums[block][i]);
          ptx::store_global(address + column_stride, sums[block][i + 1]);
        } else {
          using Pair = Vector<Sum<kernel>, 2>;
          ptx::store_global(reinterpret_cast<Pair*>(address), Pair{{sums[block][i], sums[block][i + 1]}});
        }
      }
    }
  }

 private:
  using Number = typename Epilogue<kernel.formula>::Number;

  template <Piece piece>
  __forceinline__ void store_piece(const Epilogue<kernel.formula>& epilogue, const Sums<kernel>& sums,
                                   int block, int index, int earlier_pieces, const TensorMap& map) const {
    constexpr int halves = is_gated(kernel.formula.activation) ? 2 : 1;
    const EpilogueParams& arrays = params_.epilogue;
    Position origin = origin_;
    origin.row += seat_.first_row() + block * mma_rows;
    Position first = origin;
    first.row += seat_.row();
    first.column += seat_.column();
    origin.column += index * kernel.store.full.columns;

    Number values[piece.columns / 2];
#pragma unroll
    for (int i = 0; i < piece.columns / 2; i += 2) {
      const int sum = index * kernel.store.full.columns / 2 + i;
      Number inputs[2][halves];
#pragma unroll
      for (int half = 0; half < halves; ++half) {
        const auto bias = bias_.pair(arrays, first, sum, half == 1);
        const auto c = load_pair<kernel.formula.c, Number>(arrays, arrays.c, first, sum, half == 1);
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          inputs[j][half] = epilogue.before_activation(
              sums[block][half * kernel.tiling.columns / 2 + sum + j], bias.values[j], c.values[j]);
        }
      }
      values[i] = epilogue.result(inputs[0][0], inputs[0][halves - 1]);
      values[i + 1] = epilogue.result(inputs[1][0], inputs[1][halves - 1]);
    }
    PieceStore<kernel, piece>(seat_, earlier_pieces + index).run(params_, map, origin, values);
  }

  const Params& params_;
  Seat<kernel> seat_;
  Position origin_;
  Bias<kernel, Number> bias_;
};

}  // namespace tilemul::device::sm90
