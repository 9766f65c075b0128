// Through several multiplies, a bound for the worst case would admit wrong answers. So each value of a
// layer's reference carries the variance of the roundings that lead to it.
#pragma once

#include <cmath>

#include "tilemul/dtype.hpp"

namespace tilemul::conformance {

struct Noisy {
  double value = 0;
  double variance = 0;

  // A rounding counts with its greatest error, which is about twice its standard deviation.
  [[nodiscard]] double tolerance() const { return 4 * std::sqrt(variance); }
  [[nodiscard]] Noisy rounded(DType dtype) const;
};

inline constexpr double sum_roundoff = 0x1p-20;  // For each term. It allows for tensor cores, which truncate.

inline double squared(double x) { return x * x; }

inline Noisy operator*(Noisy a, Noisy b) {
  return {a.value * b.value,
          squared(a.value) * b.variance + squared(b.value) * a.variance + a.variance * b.variance};
}

inline void operator+=(Noisy& sum, Noisy term) {
  sum.value += term.value;
  sum.variance += term.variance + squared(sum_roundoff * term.value) + squared(sum_roundoff * sum.value / 4);
}

inline Noisy within(double value, double roundoff) { return {value, squared(roundoff * value)}; }

inline Noisy Noisy::rounded(DType dtype) const {
  const double roundoff = dtype == DType::bfloat16 ? 0x1p-8 : dtype == DType::float16 ? 0x1p-11 : 0x1p-24;
  const double subnormal = dtype == DType::float16 && value != 0 ? 0x1p-25 : 0;
  return {value, variance + squared(roundoff * value) + squared(subnormal)};
}

}  // namespace tilemul::conformance
