// Brings the bias and c to the threads that hold the matching sums. Nothing outside the result is read.
#pragma once

#include "cuda/device/common/element.cuh"
#include "cuda/device/sm90/fragment.cuh"

namespace tilemul::device::sm90 {

// The addend for sums `index` and `index + 1`, straight from global memory. `first` is the thread's first
// sum.
template <Addend addend, class Number>
__forceinline__ Vector<Number, 2> load_pair(const EpilogueParams& params, const Strided& array,
                                            Position first, int index, bool up) {
  if constexpr (addend.walk == Walk::absent) {
    return {};
  } else {
    using T = BitsOf<addend.element>;
    const T* row =
        address_of<T>(array, first) + row_of_sum(index) * array.row_stride + (up ? array.up_offset : 0);
    const bool row_inside = row_of_sum(index) < params.rows - first.row;
    const int32 columns_inside = params.columns - first.column;
    const int column = column_of_sum(index);
    Vector<T, 2> bits{};
    if constexpr (addend.walk == Walk::per_row) {
      if (row_inside) bits.values[0] = bits.values[1] = ptx::load_global(row);
    } else if constexpr (addend.walk == Walk::pairs) {
      if (row_inside && column < columns_inside) {
        bits = ptx::load_global(reinterpret_cast<const Vector<T, 2>*>(row + column));
      }
    } else {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (row_inside && column + i < columns_inside) {
          bits.values[i] = ptx::load_global(row + (column + i) * array.column_stride);
        }
      }
    }
    return {{widen<addend.element, Number>(bits.values[0]), widen<addend.element, Number>(bits.values[1])}};
  }
}

// A tile's bias. One that varies along the columns alone is the usual kind, and is kept off the critical
// path: it is requested as the K loop starts, and handed round through shared memory after it.
template <Constants kernel, class Number>
class Bias {
 public:
  __forceinline__ Bias(const EpilogueParams& params, Seat<kernel> seat, Position origin) : seat_(seat) {
    if constexpr (staged) {
#pragma unroll
      for (int i = 0; i < fetches; ++i) {
        const int32 slot = i * warpgroup_threads + seat.thread();
        const bool up = is_gated(kernel.formula.activation) && slot >= kernel.tiling.columns;
        // Clamped, not skipped: after a branch here, ptxas keeps the K loop out of the uniform registers.
        Position at = origin;
        at.column = least(at.column + (up ? slot - kernel.tiling.columns : slot), params.columns - 1);
        fetched_[i] = ptx::load_global(address_of<T>(params.bias, at) + (up ? params.bias.up_offset : 0));
      }
    }
  }

  // Call before pair(). The barriers of the previous tile's store came after its last read.
  __forceinline__ void publish() const {
    if constexpr (staged) {
#pragma unroll
      for (int i = 0; i < fetches; ++i) {
        const int32 slot = i * warpgroup_threads + seat_.thread();
        if (slot < kernel.mma_columns)
          ptx::store_shared(address(slot), widen<addend.element, Word>(fetched_[i]));
      }
      seat_.sync_consumer();
    }
  }

  __forceinline__ Vector<Number, 2> pair(const EpilogueParams& params, Position first, int index,
                                         bool up) const {
    if constexpr (staged) {
      const int32 slot = (up ? kernel.tiling.columns : 0) + seat_.column() + column_of_sum(index);
      const auto words = ptx::load_shared<Vector<Word, 2>>(address(slot));
      return {{words.values[0], words.values[1]}};
    } else {
      return load_pair<addend, Number>(params, params.bias, first, index, up);
    }
  }

 private:
  static constexpr Addend addend = kernel.formula.bias;
  static constexpr bool staged = addend.walk == Walk::per_column;
  static constexpr int fetches = (kernel.mma_columns + warpgroup_threads - 1) / warpgroup_threads;
  using T = BitsOf<addend.element>;
  using Word = Choose<is_integer(kernel.formula.out), int32, float>;

  __forceinline__ uint32 address(int32 slot) const {
    return ptx::shared_base() + kernel.bias_offset_bytes + (seat_.consumer * kernel.mma_columns + slot) * 4;
  }

  Seat<kernel> seat_;
  T fetched_[fetches] = {};
};

}  // namespace tilemul::device::sm90
