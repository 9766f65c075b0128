// The functions of an epilogue. float32 uses short vector approximations: those behind the activations are
// good to 2^-21 of the argument's size, and the others to 2^-20 of their value. float64 calls the C library
// lane by lane. NaN passes through all of them.
#pragma once

#include <cmath>

#include "cpu/simd/vector.hpp"

namespace tilemul::cpu::TILEMUL_ISA {

// The highest power's coefficient comes first.
template <class... Rest>
Floats polynomial(Floats x, float first, Rest... rest) {
  Floats value = broadcast(first);
  ((value = multiply_add(value, x, broadcast<float>(rest))), ...);
  return value;
}

// e^x as 2^n * e^r with |r| <= ln(2) / 2. `bias` is added to n to make a float's exponent, which must be
// normal.
inline Floats exp_in_range(Floats x, Bits bias) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  constexpr float ln2_high = 0.693359375F;
  constexpr float ln2_low = -2.12194440e-4F;
  const Floats shifted = multiply_add(x, broadcast(1.44269504F), broadcast(rounder));
  const Floats n = shifted - rounder;
  const Floats r = multiply_add(n, broadcast(-ln2_low), multiply_add(n, broadcast(-ln2_high), x));
  const Floats series = polynomial(r, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F);
  return series * bit_cast<Floats>((bit_cast<Bits>(shifted) + bias) << 23U);
}

// For x <= 0. Results near the subnormals are 0.
inline Floats exp_of_negative(Floats x) { return x < -87.F ? Floats{} : exp_in_range(x, broadcast(127U)); }

// Near overflow 2^n is out of range, so half of it is doubled.
inline Floats exponential(Floats x) {
  const Floats half = exp_in_range(x, x > 0.F ? broadcast(126U) : broadcast(127U));
  return x < -87.4F ? Floats{} : x > 89.F ? broadcast(__builtin_inff()) : x > 0.F ? half + half : half;
}

inline Floats absolute(Floats x) { return bit_cast<Floats>(bit_cast<Bits>(x) & 0x7fffffffU); }

inline Floats with_sign_of(Floats x, Floats magnitude) {
  return bit_cast<Floats>(bit_cast<Bits>(magnitude) | (bit_cast<Bits>(x) & 0x80000000U));
}

template <class V>
V maximum(V x, V y) {
  return y == y ? (y > x ? y : x) : y;  // NOLINT(misc-redundant-expression)
}

template <class V>
V minimum(V x, V y) {
  return y == y ? (y < x ? y : x) : y;  // NOLINT(misc-redundant-expression)
}

// sigmoid(x), given e^-|x|.
template <class V>
V logistic(V x, V small) {
  return (x < 0 ? small : V{} + 1) / (1 + small);
}

inline Floats sigmoid(Floats x) { return logistic(x, exp_of_negative(-absolute(x))); }

// The tail is formula 7.1.26 of Abramowitz and Stegun, whose error is under 1.5e-7.
inline Floats normal_distribution(Floats x) {
  const Floats t = 1.F / polynomial(absolute(x), 0.3275911F * 0.70710678F, 1.F);
  const Floats series = polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  const Floats tail = 0.5F * t * series * exp_of_negative(-0.5F * x * x);
  return x < 0.F ? tail : 1.F - tail;
}

// With x = 2^n * m and m within a factor of sqrt(2) of 1, log(m) is 2 atanh((m - 1) / (m + 1)).
inline Floats logarithm(Floats x) {
  constexpr std::int32_t root_of_half = 0x3f3504f3;
  const auto is_subnormal = x < 0x1p-126F;
  const auto bits = bit_cast<Integers>(absolute(is_subnormal ? x * 0x1p24F : x));
  const Integers n = (bits - root_of_half) >> 23;
  const auto m = bit_cast<Floats>(bit_cast<Bits>(bits) - (bit_cast<Bits>(n) << 23U));
  const Floats s = (m - 1.F) / (m + 1.F);
  const Floats power = __builtin_convertvector(is_subnormal ? n - 24 : n, Floats);
  const Floats value = multiply_add(power, broadcast(0.693147181F),
                                    s * polynomial(s * s, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2.F));
  const Floats special = x == 0.F  ? broadcast(-__builtin_inff())
                         : x < 0.F ? broadcast(__builtin_nanf(""))
                                   : x;
  return x > 0.F && x < __builtin_inff() ? value : special;
}

// Near 0 these two take their Taylor series, since a difference from 1 would cancel.
inline Floats hyperbolic_tangent(Floats x) {
  const Floats series = x * polynomial(x * x, 62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1.F);
  const Floats small = exp_of_negative(-2.F * absolute(x));
  return absolute(x) < 0.3F ? series : with_sign_of(x, (1.F - small) / (1.F + small));
}

inline Floats error_function(Floats x) {
  const Floats series =
      polynomial(x * x, -1.F / 75600, 1.F / 9360, -1.F / 1320, 1.F / 216, -1.F / 42, 1.F / 10, -1.F / 3, 1.F);
  const Floats far = 1.F - 2.F * normal_distribution(-1.41421356F * absolute(x));
  return absolute(x) < 0.75F ? 1.12837917F * x * series : with_sign_of(x, far);
}

inline Floats square_root(Floats x) {
#if TILEMUL_VECTOR_BYTES == 64
  return _mm512_sqrt_ps(x);
#elif TILEMUL_VECTOR_BYTES == 32
  return _mm256_sqrt_ps(x);
#elif defined(TILEMUL_NEON)
  return vsqrtq_f32(x);
#else
  for (int lane = 0; lane < lanes<float>; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

#if TILEMUL_VECTOR_BYTES > 16 || defined(TILEMUL_NEON)
inline constexpr bool has_fused_multiply_add = true;
#else
inline constexpr bool has_fused_multiply_add = false;
#endif

// One rounding where multiply_add() would make two.
template <class V>
V fused_by_lane(V x, V y, V z) {
  for (std::size_t lane = 0; lane < sizeof x / sizeof x[0]; ++lane)
    x[lane] = std::fma(x[lane], y[lane], z[lane]);
  return x;
}

template <class Function>
Doubles in_each_lane(Doubles x, const Function& function) {
  for (int lane = 0; lane < lanes<double>; ++lane) x[lane] = function(x[lane]);
  return x;
}

inline Doubles absolute(Doubles x) {
  return in_each_lane(x, [](double y) { return std::fabs(y); });
}
inline Doubles exponential(Doubles x) {
  return in_each_lane(x, [](double y) { return std::exp(y); });
}
inline Doubles logarithm(Doubles x) {
  return in_each_lane(x, [](double y) { return std::log(y); });
}
inline Doubles hyperbolic_tangent(Doubles x) {
  return in_each_lane(x, [](double y) { return std::tanh(y); });
}
inline Doubles error_function(Doubles x) {
  return in_each_lane(x, [](double y) { return std::erf(y); });
}
inline Doubles square_root(Doubles x) {
  return in_each_lane(x, [](double y) { return std::sqrt(y); });
}
inline Doubles sigmoid(Doubles x) { return 1 / (1 + exponential(-x)); }

inline Doubles normal_distribution(Doubles x) {
  return in_each_lane(x, [](double y) { return std::erfc(-y * M_SQRT1_2) / 2; });
}

}  // namespace tilemul::cpu::TILEMUL_ISA
