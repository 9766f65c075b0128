// All selectors are 0, so scales come from the low bytes of the lowest lanes of each quad.
#include "machine/scaled_multiply.hpp"

#include <cmath>
#include <limits>

#include "machine/fault.hpp"

namespace tilemul::simulator {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

float value_of(DType type, uint32 bits) {
  const int width = bits_in(type);
  const int fraction_bits = type == DType::float4_e2m1fn ? 1 : type == DType::float8_e4m3fn ? 3 : 2;
  const int bias = (1 << (width - 2 - fraction_bits)) - 1;
  const uint32 magnitude = bits % (1U << (width - 1));
  const auto exponent = static_cast<int>(magnitude >> fraction_bits);
  const uint32 fraction = magnitude % (1U << fraction_bits);
  float value = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1U << fraction_bits : 0)),
                           std::max(exponent, 1) - bias - fraction_bits);
  if (type == DType::float8_e4m3fn && magnitude == 0x7f) value = nan;
  if (type == DType::float8_e5m2 && exponent == 31)
    value = fraction == 0 ? std::numeric_limits<float>::infinity() : nan;
  return (bits >> (width - 1) & 1) != 0 ? -value : value;
}

double scale_of(DType type, uint32 bits) {
  if (type == DType::float8_e8m0fnu)
    return bits == 0xff ? nan : std::ldexp(1.0, static_cast<int>(bits) - 127);
  if (bits > 0x7f) fault("a ue4m3 scale has its top bit set");
  return value_of(type, bits);
}

}  // namespace

void ScaledMultiply::bring(int lane, const ScaledMma& form, const ScaledOperands& operands) {
  const bool is_float4 = form.left == DType::float4_e2m1fn && form.right == form.left;
  const bool has_ue4m3 = form.scale == DType::float8_e4m3fn;
  if (!(is_float4 || (is_float8(form.left) && is_float8(form.right))) ||
      !(form.scale == DType::float8_e8m0fnu || (has_ue4m3 && is_float4))) {
    fault("no block-scaled mma has these types");
  }
  const int bits = bits_in(form.left);
  const int per_register = 32 / bits;
  depth_ = 8 * per_register;
  block_depth_ = has_ue4m3 ? 16 : 32;

  const int quad = lane / 4;
  const int in_quad = lane % 4;
  const auto place = [&](Line& line, DType type, uint32 word, int half) {
    for (int i = 0; i < per_register; ++i)
      line.values.at((4 * half + in_quad) * per_register + i) = value_of(type, word >> (i * bits));
  };
  for (int i = 0; i < 4; ++i) place(rows_.at(quad + i % 2 * 8), form.left, operands.left[i], i / 2);
  for (int i = 0; i < 2; ++i) place(columns_.at(quad), form.right, operands.right[i], i);

  const auto place_scales = [&](Line& line, uint32 word) {
    for (int i = 0; i < depth_ / block_depth_; ++i)
      line.scales.at(i) = scale_of(form.scale, word >> (8 * i) & 0xff);
  };
  if (in_quad < 2) place_scales(rows_.at(quad + 8 * in_quad), operands.left_scales);
  if (in_quad == 0) place_scales(columns_.at(quad), operands.right_scales);
}

void ScaledMultiply::take(int lane, float (&sums)[4]) const {
  for (int i = 0; i < 4; ++i) {
    const Line& row = rows_.at(lane / 4 + i / 2 * 8);
    const Line& column = columns_.at(lane % 4 * 2 + i % 2);
    double total = sums[i];
    for (int block = 0; block < depth_ / block_depth_; ++block) {
      double sum = 0;
      for (int k = block * block_depth_; k < (block + 1) * block_depth_; ++k)
        sum += double{row.values[k]} * column.values[k];
      total += sum * (row.scales[block] * column.scales[block]);
    }
    sums[i] = static_cast<float>(total);
  }
}

}  // namespace tilemul::simulator
