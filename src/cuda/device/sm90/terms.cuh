// Brings the epilogue's arrays to the threads that hold the matching sums. Nothing outside the result is
// read.
#pragma once

#include "cuda/device/common/epilogue.cuh"
#include "cuda/device/sm90/fragment.cuh"

namespace tilemul::device::sm90 {

// An addend for sums `index` and `index + 1`, straight from global memory. `first` is the thread's first sum.
template <Term term, class Number>
__forceinline__ Vector<Number, 2> load_pair(const Strided& array, Position first, int index, bool up) {
  if constexpr (!term.is_present()) {
    return {};
  } else {
    using T = BitsOf<term.element>;
    const T* row =
        address_of<T>(array, first) + row_of_sum(index) * array.row_stride + (up ? array.up_offset : 0);
    const bool row_inside = row_of_sum(index) < first.end_row - first.row;
    const int32 columns_inside = first.end_column - first.column;
    const int column = column_of_sum(index);
    Vector<T, 2> bits{};
    if constexpr (term.walk == Walk::per_row) {
      if (row_inside) bits.values[0] = bits.values[1] = ptx::load_global(row);
    } else if constexpr (term.walk == Walk::pairs) {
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
    return {{widen<term.element, Number>(bits.values[0]), widen<term.element, Number>(bits.values[1])}};
  }
}

// A tile's part of an array that varies along one axis at most. It is kept off the critical path: it is
// requested as the K loop starts and, if it varies along the columns, handed round through shared memory
// afterwards.
template <Constants kernel, Staged kind>
class TileVector {
  static constexpr Formula formula = kernel.formula;
  static constexpr Term term = kind == staged_bias      ? formula.bias
                               : kind == staged_a_scale ? formula.a_scale
                               : kind == staged_b_scale ? formula.b_scale
                                                        : formula.row_weights;

 public:
  static constexpr bool is_staged = term.walk == Walk::per_column;
  static constexpr bool is_fetched = is_staged || term.walk == Walk::per_row || term.walk == Walk::uniform;
  using Word = Choose<kind == staged_bias && is_integer(formula.out), int32, float>;

  __forceinline__ TileVector(const EpilogueParams& params, Seat<kernel> seat, Position origin) : seat_(seat) {
    if constexpr (is_fetched) {
#pragma unroll
      for (int i = 0; i < fetches; ++i) {
        Position at = origin;
        bool up = i / 2 % halves == 1;
        if constexpr (is_staged) {
          const int32 slot = i * warpgroup_threads + seat.thread();
          up = kernel.column_halves() == 2 && slot >= kernel.tiling().columns;
          at.column += up ? slot - kernel.tiling().columns : slot;
        } else if constexpr (term.walk == Walk::per_row) {
          at.row += seat.first_row() + seat.row() + i / (2 * halves) * mma_rows + i % 2 * 8;
        }
        // Clamped, not skipped: after a branch here, ptxas keeps the K loop out of the uniform registers.
        at.row = least(at.row, at.end_row - 1);
        at.column = least(at.column, at.end_column - 1);
        fetched_[i] = ptx::load_global(address(params, at, up));
      }
    }
  }

  // Call before pair(), and synchronise. The barriers of the previous tile's store came after its last read.
  __forceinline__ void publish() const {
    if constexpr (is_staged) {
#pragma unroll
      for (int i = 0; i < fetches; ++i) {
        const int32 slot = i * warpgroup_threads + seat_.thread();
        if (slot < kernel.mma_columns)
          ptx::store_shared(address(slot), widen<term.element, Word>(fetched_[i]));
      }
    }
  }

  // For sums `index` and `index + 1` of a block of the result.
  __forceinline__ Vector<Word, 2> pair(int block, int index, bool up) const {
    if constexpr (is_staged) {
      const int32 half = up && kernel.column_halves() == 2 ? kernel.tiling().columns : 0;
      return ptx::load_shared<Vector<Word, 2>>(address(half + seat_.column() + column_of_sum(index)));
    } else if constexpr (is_fetched) {
      const int i = term.walk == Walk::uniform
                        ? 0
                        : (block * halves + (up ? halves - 1 : 0)) * 2 + row_of_sum(index) / 8;
      const Word word = widen<term.element, Word>(fetched_[i]);
      return {{word, word}};
    } else {
      return {};
    }
  }

 private:
  using T = BitsOf<term.element>;
  static constexpr int halves =
      is_gated(formula.activation) && (kind == staged_bias || kind == staged_b_scale) ? 2 : 1;
  static constexpr int fetches = is_staged ? (kernel.mma_columns + warpgroup_threads - 1) / warpgroup_threads
                                 : term.walk == Walk::per_row
                                     ? 2 * halves * kernel.row_blocks / kernel.row_halves()
                                     : 1;

  static __forceinline__ const T* address(const EpilogueParams& params, Position at, bool up) {
    const int32 m = kernel.swapped ? at.column : at.row;
    const int32 n = kernel.swapped ? at.row : at.column;
    const bool moves = term.walk != Walk::uniform;
    if (kind == staged_bias) return address_of<T>(params.bias, at) + (up ? params.bias.up_offset : 0);
    if (kind == staged_a_scale)
      return factors_of<T>(params.a_scale, at, moves ? source_row<formula>(params, m) : 0, false);
    if (kind == staged_b_scale) return factors_of<T>(params.b_scale, at, moves ? n : 0, up);
    return factors_of<T>(params.row_weights, at, m, false);
  }

  __forceinline__ uint32 address(int32 slot) const {
    return ptx::shared_base() + kernel.staged_offsets_bytes[kind] +
           (seat_.row_part() * kernel.mma_columns + slot) * 4;
  }

  Seat<kernel> seat_;
  T fetched_[fetches] = {};
};

}  // namespace tilemul::device::sm90
