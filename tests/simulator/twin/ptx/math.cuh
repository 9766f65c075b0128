// The host twin of cuda/ptx/math.cuh. The approximate instructions are as exact as libm here.
#pragma once

#include "twin/instructions.hpp"

namespace tilemul::device::ptx {

inline float float_from_bits(uint32 bits) { return __builtin_bit_cast(float, bits); }
inline uint32 bits_of(float x) { return __builtin_bit_cast(uint32, x); }
inline double double_from_bits(uint64 bits) { return __builtin_bit_cast(double, bits); }
inline uint64 bits_of(double x) { return __builtin_bit_cast(uint64, x); }

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double exponential(double x) { return __builtin_exp(x); }
inline double complementary_error(double x) { return __builtin_erfc(x); }
inline double error_function(double x) { return __builtin_erf(x); }
inline double square_root(double x) { return __builtin_sqrt(x); }
inline double logarithm(double x) { return __builtin_log(x); }
inline double hyperbolic_tangent(double x) { return __builtin_tanh(x); }
inline float error_function(float x) { return __builtin_erff(x); }
inline float quotient(float a, float b) { return a / b; }
inline float log2(float x) { return __builtin_log2f(x); }
inline float square_root(float x) { return __builtin_sqrtf(x); }
inline float reciprocal_square_root(float x) { return 1 / __builtin_sqrtf(x); }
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

template <DType element>
uint32 to_float8(float x) {
  constexpr int fraction_bits = element == DType::float8_e4m3fn ? 3 : 2;
  constexpr int least_exponent = element == DType::float8_e4m3fn ? -6 : -14;
  constexpr float largest = element == DType::float8_e4m3fn ? 448 : 57344;
  if (x != x) return 0x7f;
  const float magnitude = least(absolute(x), largest);
  const int exponent = greatest(static_cast<int>(bits_of(magnitude) >> 23) - 127, least_exponent);
  // Adding a number whose last place is the format's rounds to nearest even, and leaves the count of units.
  const float shifter = float_from_bits((exponent - fraction_bits + 23 + 127) << 23);
  const uint32 units = bits_of(magnitude + shifter) - bits_of(shifter);
  return bits_of(x) >> 31 << 7 | (((exponent - least_exponent) << fraction_bits) + units);
}

template <DType element>
uint32 float8_to_float16(uint32 bits) {
  if (element == DType::float8_e5m2) return (bits & 0x7f) > 0x7c ? narrow_nan_bits : bits << 8;
  if ((bits & 0x7f) == 0x7f) return narrow_nan_bits;
  const int exponent = bits >> 3 & 15;
  const uint32 units = exponent == 0 ? bits & 7 : (8 + (bits & 7)) << (exponent - 1);
  return bits >> 7 << 15 | to_float16(static_cast<float>(units) * 0x1p-9F);
}

// A float has over twice the digits of either type, so rounding twice is rounding once.
template <DType element, class Operation>
uint32 on_pairs(uint32 a, uint32 b, Operation operation) {
  const auto half = [&](uint16 x, uint16 y) {
    if constexpr (element == DType::float16) {
      return to_float16(operation(__builtin_bit_cast(_Float16, x), __builtin_bit_cast(_Float16, y)));
    } else {
      return to_bfloat16(operation(float_from_bits(uint32{x} << 16), float_from_bits(uint32{y} << 16)));
    }
  };
  return half(a, b) | half(a >> 16, b >> 16) << 16;
}

}  // namespace twin

template <class T>
T opaque(T value) {
  return value;
}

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

template <DType element>
uint16 pack_float8(float low, float high) {
  return twin::to_float8<element>(low) | twin::to_float8<element>(high) << 8;
}

inline uint16 narrow_float16_pair(uint32 values) {
  return pack_float8<DType::float8_e4m3fn>(widen_float16(values), widen_float16(values >> 16));
}

template <DType element>
uint32 widen_float8_pair(uint16 pair) {
  return twin::float8_to_float16<element>(pair & 0xff) | twin::float8_to_float16<element>(pair >> 8) << 16;
}

template <DType element>
uint32 subtract_pairs(uint32 a, uint32 b) {
  return twin::on_pairs<element>(a, b, [](float x, float y) { return x - y; });
}

template <DType element>
uint32 multiply_pairs(uint32 a, uint32 b) {
  return twin::on_pairs<element>(a, b, [](float x, float y) { return x * y; });
}

// A product of two such numbers is exact in float32, so only a sum that float32 cannot hold is rounded twice.
template <DType element>
uint32 multiply_add_pairs(uint32 a, uint32 b, uint32 c) {
  const auto with_half = [&](uint16 bits) {
    const float addend =
        element == DType::float16 ? widen_float16(bits) : float_from_bits(uint32{bits} << 16);
    return twin::on_pairs<element>(a, b, [addend](float x, float y) { return fma(x, y, addend); });
  };
  return (with_half(c) & 0xffff) | (with_half(c >> 16) & 0xffff0000);
}

inline uint32 pick_bytes(uint32 low, uint32 high, uint32 selector) {
  const uint64 bytes = uint64{high} << 32 | low;
  uint32 result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

inline uint32 pick_bits(uint32 set, uint32 clear, uint32 mask) { return (set & mask) | (clear & ~mask); }

inline uint32 dot_pair(uint32 factors, uint32 bytes, bool upper, uint32 sum) {
  bytes >>= upper ? 16 : 0;
  return sum + (factors & 0xffff) * (bytes & 0xff) + (factors >> 16) * (bytes >> 8 & 0xff);
}

inline uint32 byte_distances(uint32 a, uint32 b) {
  uint32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const uint32 x = a >> shift & 0xff;
    const uint32 y = b >> shift & 0xff;
    result |= (greatest(x, y) - least(x, y)) << shift;
  }
  return result;
}

inline uint32 mask_and_set(uint32 x, uint32 mask, uint32 bits) { return (x & mask) | bits; }

inline uint32 pack_int8(float low, float high) {
  const auto to_byte = [](float x) -> uint32 {
    return x != x ? 0 : static_cast<int32>(__builtin_rintf(greatest(least(x, 127.0F), -128.0F))) & 0xff;
  };
  return to_byte(low) | to_byte(high) << 8;
}

}  // namespace tilemul::device::ptx
