// The arithmetic of tcgen05 on floating-point operands, as measured on a B200.
//
// One instruction's products and the old sum are aligned to the largest of their exponents, and each is cut
// off after 25 bits of fraction. They are added exactly, and the total is cut off to a float. A product's
// exponent is the sum of its factors' encoded ones, so it is not normalised.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "machine/products.hpp"

namespace tilemul::simulator {

// An operand's rows, split into significands and exponents.
class SplitFactor {
 public:
  // `scales` is empty, or has a float8_e8m0fnu for each row.
  SplitFactor(const Factor& factor, int rows, std::span<const std::uint8_t> scales = {});

  int depth;
  std::vector<float> significands;  // Row by row. One that is not finite is the value itself.
  std::vector<std::int32_t> exponents;
  std::vector<bool> is_finite;  // Of each row.
};

// `left` has 16 rows.
void add_aligned_products(const SplitFactor& left, const SplitFactor& right, std::span<SumColumn> sums);

// Rows of 64 FP4 elements. Each run of 16 products is added exactly, and those sums are then aligned as
// above, by their scales' exponents and to 35 bits.
struct Float4Factor {
  static constexpr int depth = 64;
  static constexpr int runs = 4;

  // `scales` has one for each block of each row, and no sign.
  Float4Factor(std::span<const std::byte> packed, DType scale, std::span<const std::uint8_t> scales);

  std::vector<std::int16_t> halves;  // Twice each element.
  std::vector<float> significands;   // Of each run's scale.
  std::vector<std::int32_t> exponents;
};

void add_aligned_products(const Float4Factor& left, const Float4Factor& right, std::span<SumColumn> sums);

}  // namespace tilemul::simulator
