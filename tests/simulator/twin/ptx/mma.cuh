// The host twin of cuda/ptx/mma.cuh. One definition serves every type.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

using simulator::instructions::mma_float64;

template <DType left_input, DType right_input, class Sum>
void mma(Sum (&sums)[4], const uint32 (&left)[4], const uint32 (&right)[2]) {
  static_assert(__is_same(Sum, Choose<left_input == DType::int8, int32, float>));
  simulator::instructions::mma({left_input, right_input, false}, {sums, left}, right);
}

template <DType left_input, DType right_input, class Sum>
void mma_sparse(Sum (&sums)[4], const uint32 (&left)[4], const uint32 (&right)[4], uint32 positions) {
  static_assert(__is_same(Sum, Choose<left_input == DType::int8, int32, float>));
  simulator::instructions::mma({left_input, right_input, true}, {sums, left, positions}, right);
}

template <DType left_input, DType right_input, DType scale>
void mma_scaled(float (&sums)[4], const uint32 (&left)[4], const uint32 (&right)[2], uint32 left_scales,
                uint32 right_scales) {
  simulator::instructions::mma_scaled({left_input, right_input, scale},
                                      {left, right, left_scales, right_scales}, sums);
}

inline uint32 round_to_tfloat32(uint32 bits) {
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fffe000;
  return (bits + 0x1000) & ~0x1fffU;
}

}  // namespace tilemul::device::ptx
