// Arithmetic that C++ cannot spell. The compiler is told never to fuse a multiply with an add, so that an
// expression gives the same bits in every kernel.
#pragma once

#include "cuda/common/device/float8_bits.cuh"

namespace tilemul::device::ptx {

__forceinline__ float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
__forceinline__ double fma(double a, double b, double c) { return __fma_rn(a, b, c); }
__forceinline__ float absolute(float x) { return fabsf(x); }

// The same 64 bits, but the compiler cannot rearrange the arithmetic that made them.
template <class T>
__forceinline__ T opaque(T value) {
  asm("" : "+l"(value));
  return value;
}

__forceinline__ uint32 opaque(uint32 value) {
  asm("" : "+r"(value));
  return value;
}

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

// These four are within 2 units in the last place, except that log2 is within 2^-22 from 0.5 to 2. They take
// subnormal arguments.
__forceinline__ float quotient(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__forceinline__ float log2(float x) {
  float result;
  asm("lg2.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__forceinline__ float square_root(float x) {
  float result;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__forceinline__ float reciprocal_square_root(float x) {
  float result;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// As exact as CUDA's own library makes them.
__forceinline__ float error_function(float x) { return ::erff(x); }
__forceinline__ double error_function(double x) { return ::erf(x); }
__forceinline__ double square_root(double x) { return ::sqrt(x); }
__forceinline__ double logarithm(double x) { return ::log(x); }
__forceinline__ double hyperbolic_tangent(double x) { return ::tanh(x); }
__forceinline__ double exponential(double x) { return ::exp(x); }
__forceinline__ double complementary_error(double x) { return ::erfc(x); }

__forceinline__ double double_from_bits(uint64 bits) {
  return __longlong_as_double(static_cast<int64>(bits));
}
__forceinline__ uint64 bits_of(double x) { return static_cast<uint64>(__double_as_longlong(x)); }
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

// On two float16 or bfloat16 at once, rounded to nearest even. Subnormals are kept. Before Hopper, bfloat16
// has only the multiply-add, so these multiply by -1 and add -0.
template <DType element>
__forceinline__ uint32 subtract_pairs(uint32 a, uint32 b) {
  uint32 result;
  if constexpr (element == DType::float16) {
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else if constexpr (__CUDA_ARCH__ < 900) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(b), "r"(0xbf80bf80U), "r"(a));
  } else {
    asm("sub.rn.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  }
  return result;
}

template <DType element>
__forceinline__ uint32 multiply_pairs(uint32 a, uint32 b) {
  uint32 result;
  if constexpr (element == DType::float16) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  } else if constexpr (__CUDA_ARCH__ < 900) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(0x80008000U));
  } else {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  }
  return result;
}

template <DType element>
__forceinline__ uint32 multiply_add_pairs(uint32 a, uint32 b, uint32 c) {
  uint32 result;
  if constexpr (element == DType::float16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// Two values rounded to nearest even, `low` in the low byte. Overflow and infinity saturate, and NaN stays
// NaN.
template <DType element>
__forceinline__ uint16 pack_float8(float low, float high) {
  uint16 pair;
  if constexpr (__CUDA_ARCH__ < 890) {
    pair = float8_from_bits<element>(bits_of(low)) | float8_from_bits<element>(bits_of(high)) << 8;
  } else if constexpr (element == DType::float8_e4m3fn) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// The same for a pair of float16, to float8_e4m3fn. It needs compute capability 8.9.
__forceinline__ uint16 narrow_float16_pair(uint32 values) {
  uint16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(pair) : "r"(values));
  return pair;
}

// Like pack_float8() for int8, where NaN gives 0.
__forceinline__ uint32 pack_int8(float low, float high) {
  uint32 pair;
  asm("{ .reg .s32 l, h; cvt.rni.s32.f32 l, %1; cvt.rni.s32.f32 h, %2; cvt.pack.sat.s8.s32.b32 %0, h, l, 0; }"
      : "=r"(pair)
      : "f"(low), "f"(high));
  return pair;
}

// Two FP8 values as two float16, exactly.
template <DType element>
__forceinline__ uint32 widen_float8_pair(uint16 pair) {
  uint32 result;
  if constexpr (__CUDA_ARCH__ < 890) {
    constexpr uint32 both_256 = 0x5c005c00;
    result = float8_fields_as_float16<element>(pair);
    if constexpr (element == DType::float8_e4m3fn) result = multiply_pairs<DType::float16>(result, both_256);
  } else if constexpr (element == DType::float8_e4m3fn) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(pair));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(result) : "h"(pair));
  }
  return result;
}

// Nibble i of `selector`, from 0 to 7, picks byte i of the result from the eight bytes of `low` and `high`.
__forceinline__ uint32 pick_bytes(uint32 low, uint32 high, uint32 selector) {
  uint32 result;  // __byte_perm() would spend an instruction on clearing each nibble's top bit.
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// The bits of `set` where `mask` has ones, and those of `clear` elsewhere.
__forceinline__ uint32 pick_bits(uint32 set, uint32 clear, uint32 mask) {
  uint32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(set), "r"(clear), "r"(mask));
  return result;
}

// `sum` plus the products of the two halves of `factors` and the two lower, or upper, bytes of `bytes`.
__forceinline__ uint32 dot_pair(uint32 factors, uint32 bytes, bool upper, uint32 sum) {
  if (upper) {
    asm("dp2a.hi.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(factors), "r"(bytes));
  } else {
    asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(factors), "r"(bytes));
  }
  return sum;
}

// |a - b| for each of four unsigned bytes.
__forceinline__ uint32 byte_distances(uint32 a, uint32 b) {
  uint32 result;
  asm("vabsdiff4.u32.u32.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(0));
  return result;
}

// (x & mask) | bits, in one instruction. The compiler would spend two where both are constants.
__forceinline__ uint32 mask_and_set(uint32 x, uint32 mask, uint32 bits) {
  uint32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(x), "r"(mask), "r"(bits));
  return result;
}

}  // namespace tilemul::device::ptx
