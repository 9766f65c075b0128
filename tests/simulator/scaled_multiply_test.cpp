// The block-scaled mma.sync has run on no GPU of ours. So its model is held to the layouts of CUTLASS 4.2,
// which are given here as numbers: MMA_Traits of SM120_16x8x32_TN_VS and SM120_16x8x64_TN_VS, evaluated.
#include "machine/scaled_multiply.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace tilemul::simulator {
namespace {

using enum DType;

constexpr int lanes = 32;

// SFALayout and SFBLayout: the row and the column of each lane's scales.
constexpr std::array<int, lanes> scale_rows{0, 8,  0, 8,  1, 9,  1, 9,  2, 10, 2, 10, 3, 11, 3, 11,
                                            4, 12, 4, 12, 5, 13, 5, 13, 6, 14, 6, 14, 7, 15, 7, 15};
constexpr std::array<int, lanes> scale_columns{0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3,
                                               4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7};

// ALayout and BLayout, for the first element of each register of the first quad: row + 16 k, and column + 8
// k. Each further quad adds 1, and each further element adds 1 to k.
struct Layouts {
  std::array<int, 16> left;
  std::array<int, 8> right;
};
constexpr Layouts of_float8{{0, 8, 256, 264, 64, 72, 320, 328, 128, 136, 384, 392, 192, 200, 448, 456},
                            {0, 128, 32, 160, 64, 192, 96, 224}};
constexpr Layouts of_float4{{0, 8, 512, 520, 128, 136, 640, 648, 256, 264, 768, 776, 384, 392, 896, 904},
                            {0, 256, 64, 320, 128, 384, 192, 448}};

// Indices of the values 0, 1, 2 and -1, and the exponents of scales.
int choice(int line, int k, int salt) { return (line * 7 + k * (k + salt) / 3 + line * k) % 4; }
int exponent(int line, int block, int salt) { return (line * salt + block * (line / 4 + 1)) % 5 - 2; }

uint32 code(DType type, int index) {
  constexpr std::array<uint32, 4> e2m1{0, 0x2, 0x4, 0xa};
  constexpr std::array<uint32, 4> e4m3{0, 0x38, 0x40, 0xb8};
  constexpr std::array<uint32, 4> e5m2{0, 0x3c, 0x40, 0xbc};
  return (type == float4_e2m1fn ? e2m1 : type == float8_e4m3fn ? e4m3 : e5m2).at(index);
}

uint32 elements(DType type, int place, int lines, int salt) {
  uint32 word = 0;
  for (int i = 0; i < 32 / bits_in(type); ++i)
    word |= code(type, choice(place % lines, place / lines + i, salt)) << (i * bits_in(type));
  return word;
}

uint32 scales(DType type, int line, int salt) {
  uint32 word = 0;
  for (int block = 0; block < 4; ++block) {
    const int power = exponent(line, block, salt);
    word |= static_cast<uint32>(type == float8_e8m0fnu ? 127 + power : (7 + power) << 3) << (8 * block);
  }
  return word;
}

float expected(const ScaledMma& form, int row, int column) {
  constexpr std::array<float, 4> values{0, 1, 2, -1};
  float sum = 0.5F;
  for (int k = 0; k < 256 / bits_in(form.left); ++k) {
    const int block = k / (form.scale == float8_e8m0fnu ? 32 : 16);
    sum += std::ldexp(values.at(choice(row, k, 1)) * values.at(choice(column, k, 2)),
                      exponent(row, block, 1) + exponent(column, block, 2));
  }
  return sum;
}

TEST(ScaledMultiply, HasTheLayoutsOfCutlass) {
  for (const ScaledMma form : {ScaledMma{float8_e4m3fn, float8_e5m2, float8_e8m0fnu},
                               {float4_e2m1fn, float4_e2m1fn, float8_e8m0fnu},
                               {float4_e2m1fn, float4_e2m1fn, float8_e4m3fn}}) {
    const Layouts& layouts = form.left == float4_e2m1fn ? of_float4 : of_float8;
    ScaledMultiply multiply;
    for (int lane = 0; lane < lanes; ++lane) {
      std::array<uint32, 4> left{};
      std::array<uint32, 2> right{};
      for (int i = 0; i < 4; ++i)
        left.at(i) = elements(form.left, layouts.left.at(lane % 4 * 4 + i) + lane / 4, 16, 1);
      for (int i = 0; i < 2; ++i)
        right.at(i) = elements(form.right, layouts.right.at(lane % 4 * 2 + i) + lane / 4, 8, 2);
      multiply.bring(lane, form,
                     {left.data(), right.data(), scales(form.scale, scale_rows.at(lane), 1),
                      scales(form.scale, scale_columns.at(lane), 2)});
    }
    for (int lane = 0; lane < lanes; ++lane) {
      float sums[4] = {0.5F, 0.5F, 0.5F, 0.5F};
      multiply.take(lane, sums);
      for (int i = 0; i < 4; ++i)
        EXPECT_EQ(sums[i], expected(form, lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2)) << lane << ", " << i;
    }
  }
}

TEST(ScaledMultiply, RefusesWhatTheManualLeavesUndefined) {
  const std::array<uint32, 4> zeros{};
  const ScaledOperands negative{zeros.data(), zeros.data(), 0xb8, 0x38};
  EXPECT_ANY_THROW(ScaledMultiply().bring(0, {float4_e2m1fn, float4_e2m1fn, float8_e4m3fn}, negative));
  EXPECT_ANY_THROW(ScaledMultiply().bring(0, {int8, int8, float8_e8m0fnu}, negative));
}

}  // namespace
}  // namespace tilemul::simulator
