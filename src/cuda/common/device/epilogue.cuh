// The results at one element, given its accumulators and inputs. Every kernel goes through this, operation
// for operation, so the bits do not depend on which one ran.
#pragma once

#include "cuda/common/device/element.cuh"
#include "cuda/common/device/operations.cuh"
#include "formats/host_device/index_error.hpp"

namespace tilemul::device {

template <DType number>
using NumberOf = Choose<number == DType::int64, int64, AccumulatorOf<number>>;

// What the program can read at one element. What it does not read is never loaded or computed.
template <class Number, int input_count>
struct Operands {
  Number accumulator[2];
  Number inputs[greatest(input_count, 1)][2];
  Number row;
  Number column;
  Number column_count;

  // `m` and `n` count from the launch's first element.
  __forceinline__ void locate(const EpilogueParams& params, int32 m, int32 n) {
    row = static_cast<Number>(params.first_m + m);
    column = static_cast<Number>(params.first_n + n);
    column_count = static_cast<Number>(params.whole_n);
  }
};

// The program, as straight-line code. common/host/epilogue_code.cpp prints its definition.
template <class Number, int input_count, int result_count>
__forceinline__ void run_program(const Operands<Number, input_count>& in, Number (&out)[result_count][2]);

// The row of `a` behind a row of the result.
template <EpilogueConfig config>
__forceinline__ int32 source_row(const EpilogueParams& params, int32 row) {
  return config.gathers ? index_at(params.gathered_rows, row) : row;
}

// The scales are multiplied first, so that their order does not matter.
template <class Number, bool has_a_scale, bool has_b_scale, class Accumulator>
__forceinline__ Number scaled(Accumulator sum, float a_scale, float b_scale) {
  const auto value = static_cast<Number>(sum);
  if constexpr (has_a_scale && has_b_scale) {
    return value * (a_scale * b_scale);
  } else if constexpr (has_a_scale || has_b_scale) {
    return value * (has_a_scale ? a_scale : b_scale);
  } else {
    return value;
  }
}

template <DType number>
__forceinline__ NumberOf<number> number_in(const EpilogueArray& array) {
  return widen<number, NumberOf<number>>(static_cast<BitsOf<number>>(array.number_bits));
}

// An entry of take()'s index. One that 32 bits cannot hold stays outside every table.
template <DType element>
__forceinline__ int32 narrow_index(BitsOf<element> bits) {
  return static_cast<int32>(least<BitsOf<element>>(bits, 0xffffffff));
}

__forceinline__ bool has_row(const EpilogueArray& table, int32 row) {
  return static_cast<uint32>(row) < table.table_rows;
}

// Row 0 stands in for one that is not there.
template <class T>
__forceinline__ const T* row_of_table(const EpilogueArray& table, int32 row, bool up) {
  return static_cast<const T*>(table.data) + (has_row(table, row) ? row : 0) * table.row_stride +
         (up ? table.up_offset : 0);
}

__forceinline__ uint32 column_of_table(const EpilogueArray& table, int32 n) {
  return table.span.remainder(table.first_column + static_cast<uint32>(n));
}

template <DType element, class Number>
__forceinline__ Number widen_taken(const EpilogueArray& table, int32 row, BitsOf<element> bits) {
  return has_row(table, row) ? widen<element, Number>(bits) : ptx::float_from_bits(0x7fffffff);
}

template <DType element, class Number>
__forceinline__ Number take_element(const EpilogueArray& table, int32 row, int32 n, bool up) {
  const auto* const first = row_of_table<BitsOf<element>>(table, row, up);
  return widen_taken<element, Number>(
      table, row, ptx::load_global(first + column_of_table(table, n) * table.column_stride));
}

// `row` is the index of the result's row `m`.
__forceinline__ void check_table_row(const EpilogueParams& params, const EpilogueArray& table, int32 row,
                                     int32 m) {
  if (has_row(table, row)) return;
  ptx::store_global(params.error_word,
                    formats::error_word(formats::IndexError::table_row, int64{params.first_m} + m));
}

}  // namespace tilemul::device
