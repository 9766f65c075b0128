// Faults planted in the kernels for NVFP4 are caught. That format takes every part of the sm120 kernel.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "conformance/harness/rng.hpp"
#include "cuda/backend.hpp"
#include "probe.hpp"
#include "reference/expand.hpp"
#include "tilemul/config.hpp"

namespace tilemul::simulator {
namespace {

constexpr std::int64_t lines = 72;  // Of each operand.
constexpr std::int64_t depth = 1120;
constexpr std::int64_t blocks = depth / 16;

// The values 0, 0.5, 1 and 1.5, and the scales 1, 2 and 4, so that every sum is exact.
int code(std::int64_t line, std::int64_t k, int salt) {
  return static_cast<int>((line + k * (k + salt) / 5) % 4);
}
int exponent(std::int64_t line, std::int64_t block, int salt) {
  return static_cast<int>((line * salt + block * block / 2) % 3);
}

Operand operand(Allocations& memory, int salt, std::uint8_t first_sign) {
  std::vector<std::uint8_t> codes(lines * depth / 2);
  std::vector<std::uint8_t> scales(lines * blocks);
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const std::int64_t bit = line * depth * 4 + reference::code_position_bits(PackedFormat::nvfp4, k);
      codes[bit / 8] |= code(line, k, salt) << bit % 8;
      scales[line * blocks + k / 16] = (7 + exponent(line, k / 16, salt)) << 3;
    }
  }
  scales[0] |= first_sign;
  return Packed{.format = PackedFormat::nvfp4,
                .columns = depth,
                .group_size = 16,
                .codes = View(memory.upload(codes), DType::uint8, {lines, depth / 2}, Device::cuda()),
                .scale = View(memory.upload(scales), DType::float8_e4m3fn, {lines, blocks}, Device::cuda())};
}

float expected(std::int64_t row, std::int64_t column) {
  int quarters = 0;
  for (std::int64_t k = 0; k < depth; ++k)
    quarters += code(row, k, 1) * code(column, k, 2)
                << (exponent(row, k / 16, 1) + exponent(column, k / 16, 2));
  return static_cast<float>(quarters) / 4;
}

struct Target {
  int capability;
  const char* kernel;
};

constexpr Target sm100{100, "sm100_128x32x256_stages3"};
constexpr Target sm120{120, "sm120_32x32x256_stages3"};

// A fault's message, or what is the matter with the first wrong element.
std::string verdict(Target target, std::vector<Mutation> mutations, std::uint8_t first_sign = 0) {
  Allocations memory(make_driver({.sm_count = 2, .compute_capability = target.capability}));
  float* const out = memory.upload(std::vector<float>(lines * lines));
  const Description call = describe(operand(memory, 1, first_sign), operand(memory, 2, 0).transposed(),
                                    MutableView(out, DType::float32, {lines, lines}, Device::cuda()));
  const Settings settings{.cache_dir = std::get<std::string>(config::get("cache_dir", config::Scope::cuda))};
  const auto backend = cuda::make_backend(memory.driver(), make_compiler(std::move(mutations)));
  const Steps steps = backend->build({.problem = call.problem, .settings = settings}, target.kernel);
  for (int run = 0; run < 4; ++run) {
    if (std::string fault = fault_of([&] { steps.run(call.arguments, nullptr, {}); }); fault != no_fault)
      return fault;
    for (std::int64_t i = 0; i < lines * lines; ++i) {
      if (out[i] != expected(i / lines, i % lines)) return std::isnan(out[i]) ? "NaN" : "wrong answer";
    }
  }
  return "right answer";
}

TEST(Sm120Kernel, IsRightWithoutAFault) { EXPECT_EQ(verdict(sm120, {}), "right answer"); }

TEST(Sm120Kernel, GivesNanForANegativeScale) { EXPECT_EQ(verdict(sm120, {}, 0x80), "NaN"); }

TEST(Sm120Kernel, HasEachPlantedFaultCaught) {
  constexpr const char* pipeline = "cuda/sm120/device/tma_pipeline.cuh";
  constexpr const char* slice = "cuda/sm120/device/scaled_slice.cuh";
  const std::vector<std::pair<Mutation, std::vector<std::string>>> plants{
      {{pipeline, "phases_ ^= 1U << awaited_;", ""}, {"in flight", "deadlock"}},
      {{pipeline, "(barrier(index), bytes)", "(barrier(index), bytes + 16)"}, {"16 bytes"}},
      {{pipeline, "ptx::fence_shared_for_tma();", ""}, {"can overtake"}},
      {{pipeline, "kernel.stages : 0) - 2", "kernel.stages : 0) - 2 + (awaited_ == 2)"},
       {"in flight", "can overtake", "wrong answer", "deadlock"}},
      {{slice, "lane_index() % 2 * 8, slice.left_scales", "lane_index() / 2 % 2 * 8, slice.left_scales"},
       {"wrong answer"}},
      {{slice, "0x6420", "0x5410"}, {"wrong answer"}},
      {{"cuda/sm80/device/scale_copy.cuh", "unit / 4 % 2 + slot % 2 * 2", "unit / 4 % 2 * 2 + slot % 2"},
       {"wrong answer"}}};
  for (const auto& [mutation, wanted] : plants) {
    const std::string found = verdict(sm120, {mutation});
    const auto matches = [&](const std::string& words) { return found.find(words) != std::string::npos; };
    EXPECT_TRUE(std::ranges::any_of(wanted, matches)) << mutation.from << ": " << found;
  }
}

TEST(Sm100Kernel, GivesNanForANegativeScale) {
  EXPECT_EQ(verdict(sm100, {}), "right answer");
  EXPECT_EQ(verdict(sm100, {}, 0x80), "NaN");
}

TEST(Sm100Kernel, HasEachFaultInNvfp4Caught) {
  if (conformance::from_environment("SIMULATOR_FULL", 0) == 0) GTEST_SKIP() << "it needs SIMULATOR_FULL=1";
  constexpr const char* separation = "cuda/sm100/device/nvfp4_blocks.cuh";
  for (const Mutation& mutation :
       std::vector<Mutation>{{separation, "0x6420", "0x5410"},
                             {separation, "ptx::sync_named(2 + kernel.consumers, warpgroup_threads);", ""},
                             {"cuda/sm100/device/issuer.cuh", "slot / atom_slots * right_lines", "0"},
                             {"cuda/sm100/device/interface.cuh", "is_nvfp4(kernel) ? 0 : 1", "1"}}) {
    EXPECT_NE(verdict(sm100, {mutation}), "right answer") << mutation.from;
  }
}

}  // namespace
}  // namespace tilemul::simulator
