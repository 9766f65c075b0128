// The choice of kernel, on a described GPU. These tests need no OpenCL.
#include "xpu/planner.hpp"

#include "unit/support.hpp"

namespace tilemul::xpu {
namespace {

using enum DType;
using test::address;

const Hardware battlemage{.model = "B580",
                          .is_intel_gpu = true,
                          .has_engine = true,
                          .has_float64 = true,
                          .compute_units = 160,
                          .work_group_items = 1024,
                          .local_bytes = 128 << 10};

View matrix(int region, const Axes& shape, DType dtype = bfloat16) {
  return {address(region), dtype, shape, Device::xpu()};
}

Request linear_of(const Operand& x, const Operand& w) {
  const MutableView out(address(9), float32, result_shape(x.shape(), w.transposed().shape()), Device::xpu());
  return {describe(x, w.transposed(), out).problem};
}

Request layer(std::int64_t m, std::int64_t k = 4096, DType dtype = bfloat16) {
  return linear_of(matrix(0, {m, k}, dtype), matrix(1, {4096, k}, dtype));
}

std::string choice(const Request& request) {
  return rank_tilings(request, battlemage).candidates.at(0).kernel;
}

testing::AssertionResult falls_to_plain(const Request& request, std::string_view reason,
                                        const Hardware& gpu = battlemage) {
  const Ranking ranking = rank_tilings(request, gpu);
  if (ranking.candidates.size() != 1 || ranking.candidates[0].kernel != plain_tiling.name)
    return testing::AssertionFailure() << "the plain kernel is not the only candidate";
  return test::mentions(ranking.refusals.at(0).reason, {reason});
}

TEST(XpuPlanner, TilesGrowWithTheRows) {
  EXPECT_EQ(choice(layer(1)), "xe_8x64");
  EXPECT_EQ(choice(linear_of(matrix(0, {32, 4096}), matrix(1, {14336, 4096}))), "xe_32x64");
  EXPECT_EQ(choice(layer(4096)), "xe_128x128");
  EXPECT_EQ(rank_tilings(layer(4096), battlemage).candidates.back().kernel, plain_tiling.name);
}

TEST(XpuPlanner, WhatBlockLoadsRefuseGoesToThePlainKernel) {
  const View w = matrix(1, {4096, 64});
  const auto x = [](std::int64_t offset_bytes, const Axes& shape, const Axes& strides) {
    return View(address(0, offset_bytes), bfloat16, shape, strides, Device::xpu());
  };
  EXPECT_EQ(choice(linear_of(x(0, {8, 64}, {72, 1}), w)), "xe_8x64");
  EXPECT_TRUE(falls_to_plain(linear_of(x(0, {8, 64}, {68, 1}), w), "multiple of 16 bytes"));
  EXPECT_TRUE(falls_to_plain(linear_of(x(0, {8, 64}, {56, 1}), w), "follow the last"));
  EXPECT_TRUE(falls_to_plain(linear_of(x(0, {8, 64}, {1 << 24, 1}), w), "2^24"));
  EXPECT_TRUE(falls_to_plain(linear_of(x(0, {8, 64}, {1, 8}), w), "contiguous"));
  EXPECT_TRUE(falls_to_plain(linear_of(x(8, {8, 64}, {64, 1}), w), "multiple of 64 bytes"));
  EXPECT_TRUE(falls_to_plain(linear_of(x(0, {2, 8, 64}, {520, 64, 1}), w), "multiple of 64 bytes"));
  EXPECT_TRUE(falls_to_plain(layer(8, 24), "at least 64 bytes"));
  EXPECT_TRUE(falls_to_plain(layer((1 << 24) + 1, 64), "2^24"));
}

TEST(XpuPlanner, WhatTheEngineCannotSumGoesToThePlainKernel) {
  EXPECT_EQ(choice(layer(8, (1 << 17) - 16, int8)), "xe_8x64");
  EXPECT_TRUE(falls_to_plain(layer(8, 1 << 17, int8), "2^17"));
  EXPECT_TRUE(falls_to_plain(layer(8, 64, float32), "no float32"));
  const Scaled blocks{matrix(1, {128, 256}, float8_e4m3fn), matrix(2, {1, 2}, float32), {128, 128}};
  EXPECT_TRUE(falls_to_plain(linear_of(matrix(0, {8, 256}), blocks), "span K"));
  Request invariant = layer(8);
  invariant.reduction = Reduction::batch_invariant;
  EXPECT_TRUE(falls_to_plain(invariant, "batch_invariant"));
}

TEST(XpuPlanner, ADeviceRefusesWhatItLacks) {
  Hardware alchemist = battlemage;
  alchemist.has_engine = alchemist.has_float64 = false;
  EXPECT_TRUE(falls_to_plain(layer(8), "lacks the matrix engine", alchemist));
  const Ranking doubles = rank_tilings(layer(8, 64, float64), alchemist);
  EXPECT_TRUE(doubles.candidates.empty());
  EXPECT_TRUE(test::mentions(doubles.refusals.back().reason, {"no float64", "cpu"}));

  Hardware small = battlemage;
  small.local_bytes = 64 << 10;
  EXPECT_EQ(rank_tilings(layer(4096), small).candidates.at(0).kernel, "xe_32x64");
}

TEST(XpuPlanner, MaxSmsLimitsTheWorkGroups) {
  Request request = layer(4096);
  EXPECT_EQ(work_groups(request, battlemage, tilings[0]), 40);
  request.settings.max_sms = 7;
  EXPECT_EQ(work_groups(request, battlemage, tilings[0]), 7);
}

TEST(XpuProgram, AsksLevelZeroForLongOffsetsInItsOwnWords) {
  EXPECT_EQ(for_level_zero(program_for(battlemage, plain_tiling, Sums::float32, nullptr).options),
            "-cl-std=CL1.2 -ze-opt-greater-than-4GB-buffer-required -cl-intel-256-GRF-per-thread");
  for (const Program& program : {quantizing_program(battlemage), routing_program(battlemage)})
    EXPECT_TRUE(for_level_zero(program.options).ends_with(" -ze-opt-greater-than-4GB-buffer-required"));
}

}  // namespace
}  // namespace tilemul::xpu
