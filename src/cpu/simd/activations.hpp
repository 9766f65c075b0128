// Activation functions. float32 uses short vector approximations, good to 2^-21 of the argument's size;
// float64 calls the C library lane by lane. NaN passes through all of them.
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

// e^x for x <= 0, as 2^n * e^r with |r| <= ln(2) / 2. Results that would be subnormal are 0.
inline Floats exp_of_negative(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // Adding this leaves the nearest integer in the low bits.
  constexpr float ln2_high = 0.693359375F;
  constexpr float ln2_low = -2.12194440e-4F;
  const Floats shifted = multiply_add(x, broadcast(1.44269504F), broadcast(rounder));
  const Floats n = shifted - rounder;
  const Floats r = multiply_add(n, broadcast(-ln2_low), multiply_add(n, broadcast(-ln2_high), x));
  const Floats series = polynomial(r, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F);
  const auto power = bit_cast<Floats>((bit_cast<Bits>(shifted) + 127U) << 23U);
  return x < -87.F ? Floats{} : series * power;
}

inline Floats absolute(Floats x) { return bit_cast<Floats>(bit_cast<Bits>(x) & 0x7fffffffU); }

inline Floats sigmoid(Floats x) {
  const Floats small = exp_of_negative(-absolute(x));
  return (x < 0.F ? small : broadcast(1.F)) / (1.F + small);
}

// The tail is formula 7.1.26 of Abramowitz and Stegun, whose error is under 1.5e-7.
inline Floats normal_distribution(Floats x) {
  const Floats t = 1.F / polynomial(absolute(x), 0.3275911F * 0.70710678F, 1.F);
  const Floats series = polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  const Floats tail = 0.5F * t * series * exp_of_negative(-0.5F * x * x);
  return x < 0.F ? tail : 1.F - tail;
}

inline Doubles sigmoid(Doubles x) {
  for (int lane = 0; lane < lanes<double>; ++lane) x[lane] = 1 / (1 + std::exp(-x[lane]));
  return x;
}

inline Doubles normal_distribution(Doubles x) {
  for (int lane = 0; lane < lanes<double>; ++lane) x[lane] = std::erfc(-x[lane] * M_SQRT1_2) / 2;
  return x;
}

// Calls apply(function) with the activation as a function of (gate, up). Ungated ones ignore `up`.
template <class Real, class Apply>
void with_activation(Activation activation, const Apply& apply) {
  using V = Vector<Real>;
  switch (activation) {
    case Activation::none:
      return;
    case Activation::relu:
      return apply([](V x, V) { return x < 0 ? V{} : x; });
    case Activation::gelu:
      return apply([](V x, V) { return x * normal_distribution(x); });
    case Activation::gelu_tanh:  // (1 + tanh(y)) / 2 is sigmoid(2 y).
      return apply([](V x, V) {
        return x * sigmoid(Real(1.5957691216057308) * x * (Real(1) + Real(0.044715) * x * x));
      });
    case Activation::silu:
      return apply([](V x, V) { return x * sigmoid(x); });
    case Activation::swiglu:
      return apply([](V gate, V up) { return gate * sigmoid(gate) * up; });
    case Activation::geglu:
      return apply([](V gate, V up) { return gate * normal_distribution(gate) * up; });
    case Activation::swiglu_clamped:
      return apply([](V gate, V up) {
        const V limit = broadcast(Real(7));
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
        return gate * sigmoid(Real(1.702) * gate) * (up + Real(1));
      });
  }
}

}  // namespace tilemul::cpu::TILEMUL_ISA
