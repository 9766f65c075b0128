// A product of two significands is exact in a float, and below 4. So 16 of them, in units of 2^-25, fit an
// int32.
#include "machine/aligned_sum.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "machine/fault.hpp"

namespace tilemul::simulator {
namespace {

constexpr int fraction_bits = 25;
constexpr int max_depth = 32;
constexpr int exponent_of_zero = -1000;
constexpr int least_float_exponent = -126;
constexpr int least_top = -600;  // Below the exponent of any product but zero.
constexpr std::uint32_t nan_bits = 0x7fffffff;

template <class T>
using Rows = std::array<T, warp_rows>;

inline float power_of_two(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

// Subnormal numbers have the least exponent of their type.
inline int exponent_of(float value, int least) {
  return std::max(static_cast<int>(std::bit_cast<std::uint32_t>(value) >> 23 & 0xff) - 127, least);
}

inline double scaled(double value, int exponent) {
  return value * std::bit_cast<double>(std::int64_t{exponent + 1023} << 52);
}

// Towards zero, except that it overflows to infinity.
inline float cut_off(double total) {
  constexpr int subnormal_bits = 149;
  constexpr std::uint64_t dropped = (std::uint64_t{1} << 29) - 1;
  if (std::abs(total) >= std::numeric_limits<float>::min())
    return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(total) & ~dropped));
  return static_cast<float>(
      scaled(static_cast<std::int32_t>(scaled(total, subnormal_bits)), -subnormal_bits));
}

int least_exponent(DType element) {
  if (element == DType::float8_e4m3fn) return -6;
  return element == DType::float16 || element == DType::float8_e5m2 ? -14 : least_float_exponent;
}

// Where a term is not finite, the sizes of the others do not matter.
std::uint32_t special_sum(const SplitFactor& left, int row, const SplitFactor& right, std::size_t column,
                          float old) {
  float total = std::isfinite(old) ? 0 : old;
  for (int k = 0; k < left.depth && !std::isnan(total); ++k)
    total += left.significands[row * left.depth + k] * right.significands[column * right.depth + k];
  return std::isnan(total) ? nan_bits : std::bit_cast<std::uint32_t>(total);
}

struct LeftColumns {
  Rows<float> significands[max_depth];
  Rows<std::int32_t> exponents[max_depth];
};

TILEMUL_WIDEST_VECTORS void add_finite(const LeftColumns& left, const float* significands,
                                       const std::int32_t* exponents, int depth, const Rows<float>& old,
                                       SumColumn& sums) {
  Rows<std::int32_t> top;
  for (int row = 0; row < warp_rows; ++row)
    top[row] = old[row] == 0 ? least_top : exponent_of(old[row], least_float_exponent);
  for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 1
    for (int row = 0; row < warp_rows; ++row)
      top[row] = std::max(top[row], left.exponents[k][row] + exponents[k]);
  }
  Rows<std::int32_t> units[2] = {};
  for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 1
    for (int row = 0; row < warp_rows; ++row) {
      const int shift = std::max(left.exponents[k][row] + exponents[k] - top[row] + fraction_bits, -3);
      units[k % 2][row] +=
          static_cast<std::int32_t>(left.significands[k][row] * significands[k] * power_of_two(shift));
    }
  }
  for (int row = 0; row < warp_rows; ++row) {
    const int quantum = top[row] - fraction_bits;
    const double total = static_cast<double>(static_cast<std::int32_t>(scaled(old[row], -quantum))) +
                         units[0][row] + units[1][row];
    sums[row] = std::bit_cast<std::uint32_t>(cut_off(scaled(total, quantum)));
  }
}

std::uint32_t float4_sum(const Float4Factor& left, std::size_t row, const Float4Factor& right,
                         std::size_t column, float old) {
  constexpr int runs = Float4Factor::runs;
  constexpr int run_depth = Float4Factor::depth / runs;
  constexpr int float4_fraction_bits = 35;
  std::array<double, runs> terms{};
  int top = old == 0 ? least_top : exponent_of(old, least_float_exponent);
  double rough = old;
  for (std::size_t run = 0; run < runs; ++run) {
    const std::size_t x = row * runs + run;
    const std::size_t y = column * runs + run;
    int quarters = 0;
    int any = 0;
    for (int k = 0; k < run_depth; ++k) {
      const int product = left.halves[x * run_depth + k] * right.halves[y * run_depth + k];
      quarters += product;
      any |= product;
    }
    const double significand = left.significands[x] * right.significands[y];
    const int exponent = left.exponents[x] + right.exponents[y];
    if (any != 0 && significand != 0) top = std::max(top, exponent);
    rough += terms.at(run) = scaled(quarters * significand, exponent - 2);
  }
  if (!std::isfinite(rough)) return std::isnan(rough) ? nan_bits : std::bit_cast<std::uint32_t>(old);
  const int quantum = top - float4_fraction_bits;
  auto units = static_cast<std::int64_t>(scaled(old, -quantum));
  for (const double term : terms) units += static_cast<std::int64_t>(scaled(term, -quantum));
  return std::bit_cast<std::uint32_t>(cut_off(scaled(static_cast<double>(units), quantum)));
}

}  // namespace

SplitFactor::SplitFactor(const Factor& factor, int rows, std::span<const std::uint8_t> scales)
    : depth(factor.depth()),
      significands(rows * depth),
      exponents(significands.size()),
      is_finite(rows, true) {
  const int least = least_exponent(factor.element());
  for (int row = 0; row < rows; ++row) {
    const int scale = scales.empty() ? 127 : scales[row];
    for (int k = 0; k < depth; ++k) {
      const float value = scale == 0xff ? std::numeric_limits<float>::quiet_NaN() : factor.at(row, k);
      const int exponent = exponent_of(value, least);
      significands[row * depth + k] = static_cast<float>(scaled(value, -exponent));
      exponents[row * depth + k] = value == 0 ? exponent_of_zero : exponent + scale - 127;
      if (!std::isfinite(value)) is_finite[row] = false;
    }
  }
}

void add_aligned_products(const SplitFactor& left, const SplitFactor& right, std::span<SumColumn> sums) {
  LeftColumns columns;
  Rows<bool> is_finite;
  for (int row = 0; row < warp_rows; ++row) {
    is_finite[row] = left.is_finite[row];
    for (int k = 0; k < left.depth; ++k) {
      columns.significands[k][row] = is_finite[row] ? left.significands[row * left.depth + k] : 0;
      columns.exponents[k][row] = left.exponents[row * left.depth + k];
    }
  }
  for (std::size_t column = 0; column < sums.size(); ++column) {
    const auto old = std::bit_cast<Rows<float>>(sums[column]);
    const bool has_finite_column = right.is_finite[column];
    if (has_finite_column) {
      Rows<float> finite;
      for (int row = 0; row < warp_rows; ++row) finite[row] = std::isfinite(old[row]) ? old[row] : 0;
      add_finite(columns, &right.significands[column * right.depth], &right.exponents[column * right.depth],
                 right.depth, finite, sums[column]);
    }
    for (int row = 0; row < warp_rows; ++row) {
      if (!has_finite_column || !is_finite[row] || !std::isfinite(old[row]))
        sums[column][row] = special_sum(left, row, right, column, old[row]);
    }
  }
}

Float4Factor::Float4Factor(std::span<const std::byte> packed, DType scale,
                           std::span<const std::uint8_t> scales) {
  constexpr std::array<std::int16_t, 16> doubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  for (const std::byte pair : packed)
    halves.insert(halves.end(), {doubled.at(std::to_integer<std::size_t>(pair) % 16),
                                 doubled.at(std::to_integer<std::size_t>(pair) / 16)});
  const std::size_t count = halves.size() / depth * runs;
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (std::size_t run = 0; run < count; ++run) {
    const int bits = scales[run * scales.size() / count];
    if (scale == DType::float8_e8m0fnu) {
      significands.push_back(bits == 0xff ? nan : 1);
      exponents.push_back(bits - 127);
    } else {
      if (bits > 0x7f) fault("a ue4m3 scale has its top bit set");
      significands.push_back(bits == 0x7f ? nan : static_cast<float>(bits % 8 + (bits >= 8 ? 8 : 0)) / 8);
      exponents.push_back(std::max(bits / 8, 1) - 7);
    }
  }
}

void add_aligned_products(const Float4Factor& left, const Float4Factor& right, std::span<SumColumn> sums) {
  for (std::size_t column = 0; column < sums.size(); ++column) {
    for (std::size_t row = 0; row < warp_rows; ++row)
      sums[column][row] = float4_sum(left, row, right, column, std::bit_cast<float>(sums[column][row]));
  }
}

}  // namespace tilemul::simulator
