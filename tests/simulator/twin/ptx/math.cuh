// The host twin of cuda/device/ptx/math.cuh. The approximate instructions are as exact as libm here.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

inline float float_from_bits(uint32 bits) { return __builtin_bit_cast(float, bits); }
inline uint32 bits_of(float x) { return __builtin_bit_cast(uint32, x); }

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float absolute(float x) { return __builtin_fabsf(x); }

namespace twin {

inline constexpr uint32 nan_bits = 0x7fffffff;
inline constexpr uint32 narrow_nan_bits = 0x7fff;

inline float flush(float x) { return absolute(x) < __FLT_MIN__ ? __builtin_copysignf(0, x) : x; }

inline uint32 to_float16(float x) {
  return x != x ? narrow_nan_bits : __builtin_bit_cast(uint16, static_cast<_Float16>(x));
}

inline uint32 to_bfloat16(float x) {
  const uint32 bits = bits_of(x);
  return x != x ? narrow_nan_bits : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace twin

// -0 counts as less than +0.
inline float maximum(float a, float b) {
  if (a != a || b != b) return float_from_bits(twin::nan_bits);
  return a == b ? float_from_bits(bits_of(a) & bits_of(b)) : greatest(a, b);
}

inline float minimum(float a, float b) {
  if (a != a || b != b) return float_from_bits(twin::nan_bits);
  return a == b ? float_from_bits(bits_of(a) | bits_of(b)) : least(a, b);
}

inline float exp2(float x) { return twin::flush(__builtin_exp2f(x)); }
inline float reciprocal(float x) { return twin::flush(1 / twin::flush(x)); }

inline float widen_float16(uint16 bits) { return __builtin_bit_cast(_Float16, bits); }

inline uint32 pack_float16(float low, float high) {
  return twin::to_float16(low) | twin::to_float16(high) << 16;
}

inline uint32 pack_bfloat16(float low, float high) {
  return twin::to_bfloat16(low) | twin::to_bfloat16(high) << 16;
}

}  // namespace tilemul::device::ptx
