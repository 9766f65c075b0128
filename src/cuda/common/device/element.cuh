// Finding elements in memory, and converting them to and from the numbers that the epilogue works in.
#pragma once

#include "cuda/common/device/scheduler.cuh"
#include "cuda/ptx/math.cuh"
#include "cuda/ptx/memory.cuh"

namespace tilemul::device {

template <DType element>
using BitsOf = Bits<size_of(element)>;

template <class T>
__forceinline__ T* address_of(const Strided& array, Position at) {
  return static_cast<T*>(array.data) + at.outer_batch * array.outer_batch_stride +
         at.inner_batch * array.inner_batch_stride + at.row * array.row_stride +
         at.column * array.column_stride;
}

__forceinline__ int32 index_at(const Indices& indices, int32 position) {
  return least(greatest(ptx::load_global(indices.data + position * indices.stride), 0), indices.largest);
}

// The first of a line's entries in a scale tensor. `at` gives the batch.
template <class T>
__forceinline__ const T* first_scale_of(const ScaleTensor& scales, Position at, int32 line, bool up) {
  const int32 stored_line = scales.first_line + line * scales.line_step + (up ? scales.up_lines : 0);
  return static_cast<const T*>(scales.data) + at.outer_batch * scales.outer_batch_stride +
         at.inner_batch * scales.inner_batch_stride +
         scales.block_lines.quotient(static_cast<uint32>(stored_line)) * scales.line_stride;
}

template <DType element, class Number>
__forceinline__ Number widen(BitsOf<element> bits) {
  if constexpr (element == DType::float32) {
    return ptx::float_from_bits(bits);
  } else if constexpr (element == DType::float64) {
    return static_cast<Number>(ptx::double_from_bits(bits));
  } else if constexpr (element == DType::float16) {
    return ptx::widen_float16(bits);
  } else if constexpr (element == DType::bfloat16) {
    return ptx::float_from_bits(static_cast<uint32>(bits) << 16);
  } else if constexpr (is_float8(element)) {
    return ptx::widen_float16(static_cast<uint16>(ptx::widen_float8_pair<element>(bits)));
  } else if constexpr (element == DType::float8_e8m0fnu) {
    // Its least value is a subnormal float, and its greatest is NaN: both need the top bit of the fraction.
    const uint32 exponent = bits;
    return ptx::float_from_bits(exponent << 23 | (exponent == 0 || exponent == 255 ? 1U << 22 : 0U));
  } else {
    using Signed = Choose<element == DType::int8, int8, Choose<element == DType::int64, int64, int32>>;
    return static_cast<Number>(static_cast<Signed>(bits));
  }
}

// Two 16-bit elements, `low` first in memory.
template <DType element>
__forceinline__ uint32 narrow_pair(float low, float high) {
  static_assert(size_of(element) == 2);
  return element == DType::float16 ? ptx::pack_float16(low, high) : ptx::pack_bfloat16(low, high);
}

// Floats round to nearest even. Integers and FP8 clamp.
template <DType element, class Number>
__forceinline__ BitsOf<element> narrow(Number value) {
  if constexpr (is_integral(element)) {
    constexpr int64 largest = (int64{1} << (8 * size_of(element) - 1)) - 1;
    return static_cast<BitsOf<element>>(greatest(least(value, largest), -largest - 1));
  } else if constexpr (size_of(element) >= 4) {
    return ptx::bits_of(static_cast<AccumulatorOf<element>>(value));
  } else if constexpr (is_float8(element)) {
    return static_cast<uint8>(ptx::pack_float8<element>(value, 0.0F));
  } else {
    return static_cast<uint16>(narrow_pair<element>(value, 0.0F));
  }
}

}  // namespace tilemul::device
