// Finding elements in memory, and converting them to and from the numbers that the epilogue works in.
#pragma once

#include "cuda/device/common/scheduler.cuh"
#include "cuda/device/ptx/math.cuh"
#include "cuda/device/ptx/memory.cuh"

namespace tilemul::device {

template <Element element>
using BitsOf = Bits<size_of(element)>;

template <class T>
__forceinline__ T* address_of(const Strided& array, Position at) {
  return static_cast<T*>(array.data) + at.outer_batch * array.outer_batch_stride +
         at.inner_batch * array.inner_batch_stride + at.row * array.row_stride +
         at.column * array.column_stride;
}

template <Element element, class Number>
__forceinline__ Number widen(BitsOf<element> bits) {
  if constexpr (element == Element::float32) {
    return ptx::float_from_bits(bits);
  } else if constexpr (element == Element::float16) {
    return ptx::widen_float16(bits);
  } else if constexpr (element == Element::bfloat16) {
    return ptx::float_from_bits(static_cast<uint32>(bits) << 16);
  } else {
    return static_cast<Number>(static_cast<Choose<element == Element::int8, int8, int32>>(bits));
  }
}

// Two 16-bit elements, `low` first in memory.
template <Element element>
__forceinline__ uint32 narrow_pair(float low, float high) {
  static_assert(size_of(element) == 2);
  return element == Element::float16 ? ptx::pack_float16(low, high) : ptx::pack_bfloat16(low, high);
}

// Floats round to nearest even; integers clamp.
template <Element element, class Number>
__forceinline__ BitsOf<element> narrow(Number value) {
  if constexpr (is_integer(element)) {
    constexpr int64 largest = (int64{1} << (8 * size_of(element) - 1)) - 1;
    return static_cast<BitsOf<element>>(greatest(least(value, largest), -largest - 1));
  } else if constexpr (element == Element::float32) {
    return ptx::bits_of(value);
  } else {
    return static_cast<uint16>(narrow_pair<element>(value, 0.0F));
  }
}

}  // namespace tilemul::device
