// The epilogue for threads that can reach any of a tile's accumulators, and that read its inputs straight
// from global memory. Positions are in the caller's orientation.
//
// Matrices are stored a chunk at a time: a few neighbouring columns of one row. Reductions run the program
// again, a span at a time. They must come first, because a matrix may overwrite an input.
#pragma once

#include "cuda/common/device/epilogue.cuh"
#include "cuda/common/device/partial.cuh"

namespace tilemul::device {

template <EpilogueInput input>
__forceinline__ float load_scale(const ScaleTensor& scales, Position at, int32 line, bool up) {
  if constexpr (!input.is_present()) {
    return 1;
  } else {
    return widen<input.element, float>(
        ptx::load_global(first_scale_of<BitsOf<input.element>>(scales, at, line, up)));
  }
}

// Stores the part that lies inside the result.
template <class T>
__forceinline__ void store_chunk(const Strided& out, Position at, bool up,
                                 const Vector<T, finish_chunk_columns>& chunk) {
  if (at.row >= at.end_row) return;
  T* const first = address_of<T>(out, at) + (up ? out.up_offset : 0);
  const int32 columns = at.end_column - at.column;
  if (out.column_stride == 1 && columns >= finish_chunk_columns &&
      reinterpret_cast<uint64>(first) % alignof(Vector<T, finish_chunk_columns>) == 0) {
    ptx::store_global(reinterpret_cast<Vector<T, finish_chunk_columns>*>(first), chunk);
    return;
  }
#pragma unroll
  for (int i = 0; i < finish_chunk_columns; ++i) {
    if (i < columns) ptx::store_global(first + i * out.column_stride, chunk.values[i]);
  }
}

template <EpilogueConfig config>
class ChunkEpilogue {
  static_assert(!config.quantizes());

 public:
  using Number = NumberOf<config.number>;

  struct Results {
    Number values[finish_chunk_columns][config.result_count][2];
  };

  // The scales of an empty group along a ragged K may hold anything.
  __forceinline__ ChunkEpilogue(const EpilogueParams& params, const EpilogueArray* arrays,
                                bool is_empty_group)
      : params_(params), arrays_(arrays), is_empty_group_(is_empty_group) {}

  // `totals` has the gates and then the ups, if there are any. Places beyond an edge are moved back to it, so
  // that no load waits on a branch.
  template <class Chunk>
  __forceinline__ Results run(Position first, const Chunk (&totals)[config.halves()]) const {
    Position at = first;
    at.row = least(at.row, at.end_row - 1);
    Results results;
#pragma unroll
    for (int i = 0; i < finish_chunk_columns; ++i) {
      at.column = least(first.column + i, at.end_column - 1);
      run_at(at, totals[0].values[i], totals[config.halves() - 1].values[i], results.values[i]);
    }
    return results;
  }

  __forceinline__ void store(Position at, const Results& results) const {
    for_each_index<config.result_count>([&]<int index>() {
      constexpr EpilogueOutput result = config.results[index];
      if constexpr (result.kind == ResultKind::matrix) {
#pragma unroll
        for (int half = 0; half < result.halves(); ++half) {
          Vector<BitsOf<result.element>, finish_chunk_columns> chunk;
#pragma unroll
          for (int i = 0; i < finish_chunk_columns; ++i)
            chunk.values[i] = narrow<result.element>(results.values[i][index][half]);
          store_chunk(arrays_[result.array], at, half == 1, chunk);
        }
      }
    });
    for_each_index<config.input_count>([&]<int index>() {
      constexpr EpilogueInput input = config.inputs[index];
      if constexpr (input.kind == InputKind::table) {
        if (at.row < at.end_row) check_table_row(params_, arrays_[index], table_row<input.index>(at), at.row);
      }
    });
  }

  // Leaves the partials of the `length` elements from `first` on. total_at(i, half) is an accumulator of
  // the ith.
  template <Along axis, class TotalAt>
  __forceinline__ void reduce(Position first, int32 length, TotalAt total_at) const {
    if (first.row >= first.end_row || first.column >= first.end_column) return;
    length = least(length, axis == Along::m ? first.end_row - first.row : first.end_column - first.column);
    for_each_index<config.result_count>([&]<int index>() {
      if constexpr (config.results[index].reduced == axis) reduce_result<index>(first, length, total_at);
    });
  }

 private:
  template <int index>
  __forceinline__ int32 table_row(Position at) const {
    constexpr DType element = config.inputs[index].element;
    at.column = 0;
    return narrow_index<element>(ptx::load_global(address_of<BitsOf<element>>(arrays_[index], at)));
  }

  template <int index>
  __forceinline__ Number load(Position at, bool up) const {
    constexpr EpilogueInput input = config.inputs[index];
    const EpilogueArray& array = arrays_[index];
    if constexpr (input.access == AccessPattern::number) {
      return number_in<config.number>(array);
    } else if constexpr (input.kind == InputKind::table) {
      return take_element<input.element, Number>(array, table_row<input.index>(at), at.column, up);
    } else {
      if (input.access == AccessPattern::per_row) at.column = 0;
      const auto* const address = address_of<BitsOf<input.element>>(array, at) + (up ? array.up_offset : 0);
      return widen<input.element, Number>(ptx::load_global(address));
    }
  }

  template <class Total>
  __forceinline__ void run_at(Position at, Total gate, Total up,
                              Number (&results)[config.result_count][2]) const {
    Operands<Number, config.input_count> operands;
    operands.locate(params_, at.row, at.column);
    const float a_scale =
        load_scale<config.a_scale>(params_.a_scale, at, source_row<config>(params_, at.row), false);
#pragma unroll
    for (int half = 0; half < config.halves(); ++half) {
      const float b_scale = load_scale<config.b_scale>(params_.b_scale, at, at.column, half == 1);
      operands.accumulator[half] = scaled<Number, config.a_scale.is_present(), config.b_scale.is_present()>(
          half == 0 ? gate : up, is_empty_group_ ? 0 : a_scale, is_empty_group_ ? 0 : b_scale);
    }
    for_each_index<config.input_count>([&]<int index>() {
      Number(&halves)[2] = operands.inputs[index];
      halves[0] = load<index>(at, false);
      halves[1] = config.inputs[index].paired ? load<index>(at, true) : halves[0];
    });
    run_program(operands, results);
  }

  template <int index, class TotalAt>
  __forceinline__ void reduce_result(Position first, int32 length, TotalAt total_at) const {
    constexpr EpilogueOutput result = config.results[index];
    using Part = Partial<result.kind, Number>;
    Part parts[2] = {Part::empty(), Part::empty()};
#pragma unroll 2
    for (int32 i = 0; i < length; ++i) {
      Position at = first;
      (result.reduced == Along::m ? at.row : at.column) += i;
      Number results[config.result_count][2];
      run_at(at, total_at(i, 0), total_at(i, config.halves() - 1), results);
#pragma unroll
      for (int half = 0; half < result.halves(); ++half)
        parts[half % result.stored_halves()].add({results[index][half]});
    }
    const EpilogueArray& partials = arrays_[result.array];
    int32& place = result.reduced == Along::m ? first.row : first.column;
    place = static_cast<int32>(partials.span.quotient(static_cast<uint32>(place)));
#pragma unroll
    for (int half = 0; half < result.stored_halves(); ++half)
      ptx::store_global(Part::address(partials, first, half), parts[half]);
  }

  const EpilogueParams& params_;
  const EpilogueArray* arrays_;
  bool is_empty_group_;
};

}  // namespace tilemul::device
