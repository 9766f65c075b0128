// Loads the epilogue inputs in the accumulators' layout. Nothing outside the result is read.
#pragma once

#include "cuda/common/device/epilogue.cuh"
#include "cuda/sm90/device/fragment.cuh"

namespace tilemul::device::sm90 {

// Loads the values of accumulators `index` and `index + 1` from global memory. `first` locates accumulator 0.
// Each has its own load, which is predicated. A load of both gets a branch, so only one would be in flight.
template <EpilogueInput input, class Number>
__forceinline__ Vector<Number, 2> load_pair(const Strided& array, Position first, int index, bool up) {
  using T = BitsOf<input.element>;
  const T* row =
      address_of<T>(array, first) + row_of_accum(index) * array.row_stride + (up ? array.up_offset : 0);
  const bool row_inside = row_of_accum(index) < first.end_row - first.row;
  const int32 columns_inside = first.end_column - first.column;
  const int column = column_of_accum(index);
  Vector<T, 2> bits{};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (row_inside && column + i < columns_inside) {
      bits.values[i] = ptx::load_global(row + (column + i) * array.column_stride);
    }
  }
  return {{widen<input.element, Number>(bits.values[0]), widen<input.element, Number>(bits.values[1])}};
}

// The same from two rows of a table, which are one unless the kernel is swapped. A table repeats, so it has
// no edge. Where it comes in pairs, it repeats only between groups of columns.
template <EpilogueInput input, bool swapped>
__forceinline__ Vector<float, 2> take_pair(const EpilogueArray& table, Vector<int32, 2> rows, Position first,
                                           int32 thread_column, int index, bool up) {
  if constexpr (input.access == AccessPattern::pairs) {
    using T = BitsOf<input.element>;
    const T* const row = row_of_table<T>(table, rows.values[0], up) + thread_column;
    const auto bits = ptx::load_global(reinterpret_cast<const Vector<T, 2>*>(
        row + column_of_table(table, first.column - thread_column + column_of_accum(index))));
    return {{widen_taken<input.element, float>(table, rows.values[0], bits.values[0]),
             widen_taken<input.element, float>(table, rows.values[0], bits.values[1])}};
  } else {
    const int32 n = swapped ? first.row + row_of_accum(index) : first.column + column_of_accum(index);
    return {{take_element<input.element, float>(table, rows.values[0], n, up),
             take_element<input.element, float>(table, rows.values[1], swapped ? n : n + 1, up)}};
  }
}

// A tile's part of an input that varies along one axis at most. To stay off the critical path, it is loaded
// as the mainloop starts and, if it varies along the columns, shared through shared memory afterwards.
template <const Constants& kernel, int vector>
class TileVector {
  static constexpr EpilogueInput input = vector_of(kernel.epilogue, vector);

 public:
  static constexpr bool is_staged = input.access == AccessPattern::per_column;
  using Word = Choose<input.kind == InputKind::index || kernel.epilogue.number == DType::int64, int32, float>;

  __forceinline__ TileVector(const KernelParams<kernel>& params, ThreadCoord<kernel> coord, Position origin)
      : coord_(coord) {
    if constexpr (input.is_vector()) {
#pragma unroll
      for (int i = 0; i < fetches; ++i) {
        bool up = false;
        const Position at = position_of(i, origin, up);
        fetched_[i] = ptx::load_global(address(params, at, up));
      }
    }
  }

  // Call before pair(), and synchronise. The barriers of the previous tile's store came after its last read.
  __forceinline__ void publish() const {
    if constexpr (is_staged) {
#pragma unroll
      for (int i = 0; i < fetches; ++i) {
        const int32 slot = i * warpgroup_threads + coord_.thread();
        if (slot < slots) ptx::store_shared(address(slot), word(i));
      }
    }
  }

  // Of an index.
  __forceinline__ void check_rows(const EpilogueParams& params, const EpilogueArray& table,
                                  Position origin) const {
#pragma unroll
    for (int i = 0; i < fetches; ++i) {
      bool up = false;
      const Position at = position_of(i, origin, up);
      check_table_row(params, table, word(i), kernel.swapped ? at.column : at.row);
    }
  }

  // For accumulators `index` and `index + 1` of a block of the result.
  __forceinline__ Vector<Word, 2> pair(int block, int index, bool up) const {
    const int half = up ? halves - 1 : 0;
    if constexpr (is_staged) {
      return ptx::load_shared<Vector<Word, 2>>(
          address(half * tile_n + coord_.column() + column_of_accum(index)));
    } else if constexpr (input.is_vector()) {
      const Word both = word(is_uniform ? half : (block * halves + half) * 2 + row_of_accum(index) / 8);
      return {{both, both}};
    } else {
      return {};
    }
  }

 private:
  using T = BitsOf<input.element>;
  static constexpr bool is_uniform = input.access == AccessPattern::uniform;
  static constexpr int tile_n = kernel.tiling().tile_n;
  static constexpr int halves = input.halves();
  static constexpr int slots = halves * tile_n;
  static constexpr int fetches = is_staged ? (slots + warpgroup_threads - 1) / warpgroup_threads
                                 : input.access == AccessPattern::per_row
                                     ? 2 * halves * kernel.result_blocks()
                                     : halves;

  __forceinline__ Position position_of(int fetch, Position at, bool& up) const {
    if constexpr (is_staged) {
      const int32 slot = fetch * warpgroup_threads + coord_.thread();
      up = halves == 2 && slot >= tile_n;
      at.column += up ? slot - tile_n : slot;
    } else if constexpr (is_uniform) {
      up = fetch == 1;
      at.row = at.column = 0;
      return at;
    } else {
      up = fetch / 2 % halves == 1;
      at.row += coord_.first_row() + coord_.row() + fetch / (2 * halves) * mma_rows + fetch % 2 * 8;
    }
    // Clamped, not skipped: after a branch here, ptxas keeps the mainloop out of the uniform registers.
    at.row = least(at.row, at.end_row - 1);
    at.column = least(at.column, at.end_column - 1);
    return at;
  }

  __forceinline__ Word word(int fetch) const {
    if constexpr (input.kind == InputKind::index) {
      return narrow_index<input.element>(fetched_[fetch]);
    } else {
      return widen<input.element, Word>(fetched_[fetch]);
    }
  }

  static __forceinline__ const T* address(const KernelParams<kernel>& params, Position at, bool up) {
    const EpilogueParams& scales = params.epilogue;
    if constexpr (vector == a_scale_vector) {
      const int32 m =
          is_uniform ? 0 : source_row<kernel.epilogue>(scales, kernel.swapped ? at.column : at.row);
      return first_scale_of<T>(scales.a_scale, at, m, false);
    } else if constexpr (vector == b_scale_vector) {
      return first_scale_of<T>(scales.b_scale, at, kernel.swapped ? at.row : at.column, up);
    } else {
      const Strided& array = params.arrays[vector - first_input_vector];
      return address_of<T>(array, at) + (up ? array.up_offset : 0);
    }
  }

  __forceinline__ uint32 address(int32 slot) const {
    constexpr int offset_bytes = kernel.staged_offsets_bytes[vector];
    return ptx::shared_base() + offset_bytes + (coord_.row_part() * slots + slot) * 4;
  }

  ThreadCoord<kernel> coord_;
  T fetched_[fetches] = {};
};

template <const Constants& kernel,
          class Indices = SequenceOf<first_input_vector + kernel.epilogue.input_count>>
struct TileVectors;

template <const Constants& kernel, int... vectors>
struct TileVectors<kernel, Sequence<vectors...>> : TileVector<kernel, vectors>... {
  __forceinline__ TileVectors(const KernelParams<kernel>& params, ThreadCoord<kernel> coord, Position origin)
      : TileVector<kernel, vectors>(params, coord, origin)... {}

  template <int vector>
  __forceinline__ const TileVector<kernel, vector>& get() const {
    return *this;
  }

  __forceinline__ void publish(ThreadCoord<kernel> coord) const {
    (get<vectors>().publish(), ...);
    if constexpr ((TileVector<kernel, vectors>::is_staged || ...)) coord.sync_consumer();
  }
};

}  // namespace tilemul::device::sm90
