// The operations of an epilogue program, under the names that core/epilogue_program.hpp gives them. NaN
// passes through all but the comparisons. float64 takes no short cuts.
//
// In float32, gelu, gelu_tanh and silu are within 2^-20 of the larger of their argument and their value. The
// other functions are within 2^-20 of their value, or for exp and sigmoid max(1, |x|) times that. Near 1, log
// is within 2^-22.
#pragma once

#include "cuda/common/device/types.cuh"
#include "cuda/ptx/math.cuh"

namespace tilemul::device::op {

inline constexpr float log2_of_e = 1.44269504F;

template <class Number>
__forceinline__ Number constant(uint64 float64_bits) {
  return static_cast<Number>(ptx::double_from_bits(float64_bits));
}

__forceinline__ auto negate(auto x) { return -x; }
__forceinline__ auto add(auto x, auto y) { return x + y; }
__forceinline__ auto subtract(auto x, auto y) { return x - y; }
__forceinline__ auto multiply(auto x, auto y) { return x * y; }
__forceinline__ auto less(auto x, auto y) { return static_cast<decltype(x)>(x < y ? 1 : 0); }
__forceinline__ auto less_equal(auto x, auto y) { return static_cast<decltype(x)>(x <= y ? 1 : 0); }
__forceinline__ auto equal(auto x, auto y) { return static_cast<decltype(x)>(x == y ? 1 : 0); }
__forceinline__ auto not_equal(auto x, auto y) { return static_cast<decltype(x)>(x != y ? 1 : 0); }
__forceinline__ auto where(auto condition, auto x, auto y) { return condition != 0 ? x : y; }

// The host bounds the scalars of an integer epilogue, so these are exact.
__forceinline__ int64 fma(int64 x, int64 y, int64 z) { return x * y + z; }
__forceinline__ int64 maximum(int64 x, int64 y) { return greatest(x, y); }
__forceinline__ int64 minimum(int64 x, int64 y) { return least(x, y); }

__forceinline__ float fma(float x, float y, float z) { return ptx::fma(x, y, z); }
__forceinline__ float maximum(float x, float y) { return ptx::maximum(x, y); }
__forceinline__ float minimum(float x, float y) { return ptx::minimum(x, y); }
__forceinline__ float abs(float x) { return ptx::absolute(x); }
__forceinline__ float divide(float x, float y) { return ptx::quotient(x, y); }
__forceinline__ float sqrt(float x) { return ptx::square_root(x); }
__forceinline__ float rsqrt(float x) { return ptx::reciprocal_square_root(x); }
__forceinline__ float exp(float x) { return ptx::exp2(x * log2_of_e); }
__forceinline__ float log(float x) { return ptx::log2(x) * 0.693147181F; }
__forceinline__ float erf(float x) { return ptx::error_function(x); }

// sigmoid(y), given -y * log2(e).
__forceinline__ float sigmoid_of_exponent(float exponent) {
  return ptx::reciprocal(1.0F + ptx::exp2(exponent));
}

__forceinline__ float sigmoid(float x) { return sigmoid_of_exponent(x * -log2_of_e); }
__forceinline__ float silu(float x, float beta) { return x * sigmoid_of_exponent(x * (-beta * log2_of_e)); }

// The hardware's tanh has only 11 good bits. Near 0, 1 - 2 * sigmoid(-2x) cancels, and the series takes over.
__forceinline__ float tanh(float x) {
  const float square = x * x;
  float series = ptx::fma(square, 62.0F / 2835, -17.0F / 315);
  series = ptx::fma(square, series, 2.0F / 15);
  series = ptx::fma(square, series, -1.0F / 3);
  const float near = x * ptx::fma(square, series, 1.0F);
  const float magnitude = ptx::fma(sigmoid_of_exponent(abs(x) * (2 * log2_of_e)), -2.0F, 1.0F);
  const float far = ptx::float_from_bits(ptx::bits_of(magnitude) | (ptx::bits_of(x) & 0x80000000));
  return abs(x) < 0.35F ? near : far;
}

// x * P(X < x) for a standard normal X, in a third of erf's instructions. The polynomial is a minimax fit to
// log2 P(X < -t), which gives the probability to 3e-7. By t = 14 that is 0, and the limit keeps an infinite x
// from being multiplied by it.
__forceinline__ float gelu(float x) {
  const float t = ptx::minimum(ptx::absolute(x), 14.0F);
  float exponent = ptx::fma(t, -5.1886094e-04F, 7.3872157e-03F);
  exponent = ptx::fma(t, exponent, -5.2538052e-02F);
  exponent = ptx::fma(t, exponent, -0.45927665F);
  exponent = ptx::fma(t, exponent, -1.1510831F);
  exponent = ptx::fma(t, exponent, -1.0000008F);
  return ptx::fma(-t, ptx::exp2(exponent), ptx::maximum(x, 0.0F));
}

// (1 + tanh(y)) / 2 is sigmoid(2y).
__forceinline__ float gelu_tanh(float x) {
  constexpr float linear = -2.0F * 0.797884561F * log2_of_e;
  return x * sigmoid_of_exponent(x * ptx::fma(x * x, 0.044715F * linear, linear));
}

__forceinline__ double fma(double x, double y, double z) { return ptx::fma(x, y, z); }
__forceinline__ double maximum(double x, double y) { return x < y || y != y ? y : x; }
__forceinline__ double minimum(double x, double y) { return x > y || y != y ? y : x; }
__forceinline__ double abs(double x) { return ptx::double_from_bits(ptx::bits_of(x) << 1 >> 1); }
__forceinline__ double divide(double x, double y) { return x / y; }
__forceinline__ double sqrt(double x) { return ptx::square_root(x); }
__forceinline__ double rsqrt(double x) { return 1 / ptx::square_root(x); }
__forceinline__ double exp(double x) { return ptx::exponential(x); }
__forceinline__ double log(double x) { return ptx::logarithm(x); }
__forceinline__ double erf(double x) { return ptx::error_function(x); }
__forceinline__ double sigmoid(double x) { return 1 / (1 + exp(-x)); }
__forceinline__ double silu(double x, double beta) { return x / (1 + exp(-(beta * x))); }
__forceinline__ double tanh(double x) { return ptx::hyperbolic_tangent(x); }
__forceinline__ double gelu(double x) {
  return x * (0.5 * ptx::complementary_error(x * -0.70710678118654752));
}
__forceinline__ double gelu_tanh(double x) {
  return x / (1 + exp(-(2 * 0.79788456080286536 * x * (1 + 0.044715 * x * x))));
}

}  // namespace tilemul::device::op
