// Arithmetic that C++ cannot spell. The compiler is told never to fuse a multiply with an add, so that a
// formula gives the same bits in every kernel.
#pragma once

#include "cuda/device/common/types.cuh"

namespace tilemul::device::ptx {

__forceinline__ float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
__forceinline__ float absolute(float x) { return fabsf(x); }

// NaN if either is.
__forceinline__ float maximum(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__forceinline__ float minimum(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Within 2 units in the last place. Subnormal results are flushed to zero.
__forceinline__ float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Within 1 unit in the last place. Subnormal results are flushed to zero.
__forceinline__ float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__forceinline__ float float_from_bits(uint32 bits) { return __uint_as_float(bits); }
__forceinline__ uint32 bits_of(float x) { return __float_as_uint(x); }

__forceinline__ float widen_float16(uint16 bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

// Two values rounded to nearest even, `low` in the low half.
__forceinline__ uint32 pack_float16(float low, float high) {
  uint32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__forceinline__ uint32 pack_bfloat16(float low, float high) {
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace tilemul::device::ptx
