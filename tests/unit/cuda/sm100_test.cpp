// The sm100 family on the host: its descriptors, what it leaves to other kernels, and that it compiles. The
// expected descriptors and layouts are the numbers that CUTLASS 4.2's headers give.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "complaints.hpp"
#include "conformance/cases/programs.hpp"
#include "conformance/harness/planning.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "cuda/sm100/device/interface.cuh"
#include "cuda/sm100/host/traits.hpp"
#include "cuda/verification.hpp"
#include "runtime/explain.hpp"
#include "stand_ins.hpp"

namespace tilemul::cuda::sm100 {
namespace {

using namespace conformance;    // NOLINT(google-build-using-namespace): the cases are written in its words.
using namespace device::sm100;  // NOLINT(google-build-using-namespace): this file tests it.
using enum DType;

Task task_of(Case spec, int capability = 100) {
  if (spec.m == 1) spec.m = 4096;
  spec.n = spec.k = 4096;
  Request request;
  request.problem = description_for(Device::cuda(), spec).problem;
  request.tf32 = spec.tf32;
  return family.lower(request, test::described(capability));
}

Constants constants_of(const Case& spec) {
  const KernelTraits traits = traits_of(task_of(spec), parse_kernel_name("sm100_" + spec.kernel));
  EXPECT_EQ(traits.refusal, "") << spec.kernel;
  return traits.constants;
}

Case by_powers_of_two(const Case& spec = {}, DType a = e4m3, DType b = e4m3) {
  return with_formats(spec, scaled(a, {1, 32}, e8m0), scaled(b, {1, 32}, e8m0));
}

Case in_float4(PackedFormat format, const Case& spec = {}) {
  return with_formats(spec, packed(format), packed(format));
}

// From UMMA::make_instr_desc and make_instr_desc_block_scaled.
TEST(Sm100, InstructionDescriptorsMatchCutlass) {
  const Format whole_e4m3 = scaled(e4m3, per_tensor);
  const Format whole_e5m2 = scaled(e5m2, per_tensor);
  const std::vector<std::pair<Case, std::uint32_t>> plain{
      {{.kernel = "128x256x64"}, 0x08400490},
      {{.a = column_major, .kernel = "128x16x64"}, 0x08048490},
      {{.b = row_major, .kernel = "128x192x64_cluster2x1"}, 0x10310490},
      {{.dtype = float16, .a = column_major, .b = row_major, .kernel = "128x48x64"}, 0x080d8010},
      {{.dtype = float32, .tf32 = true, .kernel = "128x128x32"}, 0x08200910},
      {{.dtype = float32, .tf32 = true, .kernel = "128x32x32_cluster2x1"}, 0x10080910},
      {{.dtype = int8, .kernel = "128x80x128"}, 0x081404a0},
      {{.dtype = int8, .kernel = "128x256x128_cluster2x1"}, 0x104004a0},
      {{.dtype = e4m3, .kernel = "128x128x128"}, 0x08200010},
      {with_formats({.kernel = "128x64x128_cluster2x1"}, whole_e5m2, whole_e4m3), 0x10100090},
      {with_formats({.kernel = "128x240x128"}, whole_e4m3, whole_e5m2), 0x083c0410}};
  for (const auto& [spec, bits] : plain)
    EXPECT_EQ(instruction_descriptor(constants_of(spec)), bits) << spec.kernel;

  const auto in_slot = [](std::uint32_t slot, const char* kernel, DType a, DType b) {
    return instruction_descriptor(constants_of(by_powers_of_two({.kernel = kernel}, a, b)), slot);
  };
  EXPECT_EQ(in_slot(0, "128x128x128", e4m3, e4m3), 0x08a00000U);
  EXPECT_EQ(in_slot(1, "128x256x128", e4m3, e4m3), 0x28c00010U);
  EXPECT_EQ(in_slot(2, "128x16x128", e5m2, e4m3), 0x488400a0U);
  EXPECT_EQ(in_slot(3, "128x192x128", e4m3, e5m2), 0x68b00430U);
  const Case float4{.kernel = "128x128x256"};
  EXPECT_EQ(instruction_descriptor(constants_of(in_float4(PackedFormat::mxfp4, float4)), 2), 0x48a004a0U);
  EXPECT_EQ(instruction_descriptor(constants_of(in_float4(PackedFormat::nvfp4, float4))), 0x08200480U);
}

// From UMMA::make_umma_desc, with how far the next 16 elements of K lie.
TEST(Sm100, MatrixDescriptorsMatchCutlass) {
  const auto right_of = [](const Case& spec) {
    const device::sm90::MmaOperand right = constants_of(spec).right;
    return std::pair<std::uint64_t, int>(matrix_descriptor(right.descriptor), right.mma_bytes);
  };
  using Expected = std::pair<std::uint64_t, int>;
  EXPECT_EQ(right_of({.kernel = "128x128x64"}), Expected(0x4000404000010000, 32));
  EXPECT_EQ(right_of({.b = row_major, .kernel = "128x128x64"}), Expected(0x4000404002000000, 2048));
  EXPECT_EQ(right_of({.b = row_major, .kernel = "128x96x64"}), Expected(0x8000402001000000, 1024));
  EXPECT_EQ(right_of({.b = row_major, .kernel = "128x48x64"}), Expected(0xc000401000800000, 512));
  EXPECT_EQ(atom_descriptor >> 32, 0x4008U);
}

// From Sm1xxBlockScaledConfig::tile_atom_to_shape_SFA.
TEST(Sm100, ScaleAtomsMatchCutlass) {
  for (const auto& [line, slot, offset] : std::vector<std::array<int, 3>>{{0, 3, 3},
                                                                          {1, 0, 16},
                                                                          {31, 3, 499},
                                                                          {32, 0, 4},
                                                                          {77, 3, 219},
                                                                          {127, 0, 508},
                                                                          {128, 0, 512},
                                                                          {200, 3, 651}})
    EXPECT_EQ(line / atom_lines * atom_bytes + offset_in_atom(line % atom_lines, slot), offset);
}

TEST(Sm100, IsOffUntilItHasWon) {
  const test::TemporaryFolder folder;
  const auto compiler = std::make_shared<test::EchoCompiler>();
  Request request = test::linear_request(4096, 4096, 4096);
  request.settings.cache_dir = folder / "cache";
  for (const int capability : {100, 101, 103, 110}) {
    const Hardware gpu = test::described(capability);
    const auto explained = [&] {
      return to_string(runtime::explain(*make_backend(make_offline_driver(gpu), compiler), request, {}));
    };
    EXPECT_TRUE(test::mentions(explained(), {"would run: sm80_", "sm100_*: off until `tilemul verify`"}));
    Verdicts(compiler).record(family, gpu, request.settings, {true, {kind_of(request)}});
    EXPECT_TRUE(test::mentions(explained(), {"would run: sm100_"}));
  }
}

TEST(Sm100, LeavesWhatItCannotServeToTheNextFamily) {
  const auto serves = [](const Case& spec, int capability = 100) {
    const Task task = task_of(spec, capability);
    const bool is_ranked = !rank(task, Search::exhaustive).candidates.empty();
    EXPECT_EQ(traits_of(task, parse_kernel_name("sm100_128x64x128")).refusal.empty(), is_ranked);
    return is_ranked;
  };
  for (const int capability : {100, 101, 103, 110}) {
    EXPECT_TRUE(serves(by_rows(), capability));
    EXPECT_TRUE(serves(grouped({}, Form::ragged_m, {100, 28}), capability));
    EXPECT_EQ(serves({.dtype = int8}, capability), capability != 103);
  }
  for (const int capability : {80, 90, 107, 120}) EXPECT_FALSE(serves({}, capability));
  EXPECT_FALSE(serves({.dtype = float32}));
  EXPECT_FALSE(serves({.dtype = float64}));
  EXPECT_FALSE(serves({.b_format = packed(PackedFormat::int4)}));
  EXPECT_FALSE(serves({.b_format = sparse()}));
}

// The widest tile of each variant has the fewest registers to spare, and the targets take turns.
// TILEMUL_TEST_ALL_CANDIDATES=1 takes more variants and every tile.
TEST(Sm100, EachKindCompilesCleanly) {
  const bool takes_all =
      std::getenv("TILEMUL_TEST_ALL_CANDIDATES") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  const std::vector<std::int64_t> sizes{3000, 1096};
  const Case gated{.bias = Addend{}, .activation = Activation::swiglu};
  const Case gradient{.a = column_major, .b = row_major};
  std::vector<Case> variants{{.c = full},
                             gathered(grouped(by_blocks(gated), Form::ragged_m, sizes), 512),
                             in_float4(PackedFormat::nvfp4)};
  if (takes_all) {
    variants.insert(variants.end(),
                    {{},
                     {.m = 16},
                     by_powers_of_two(),
                     in_float4(PackedFormat::mxfp4),
                     in_float4(PackedFormat::mxfp4, gathered(grouped(gated, Form::ragged_m, sizes), 512)),
                     in_float4(PackedFormat::nvfp4, gathered(grouped(gated, Form::ragged_m, sizes), 512)),
                     {.dtype = int8},
                     {.dtype = float32, .tf32 = true},
                     by_rows(gated),
                     by_blocks(),
                     weighted(grouped(by_rows(), Form::ragged_m, sizes)),
                     gathered(grouped(gated, Form::ragged_m, sizes), 512),
                     gathered(grouped(by_powers_of_two(gated), Form::ragged_m, sizes), 512),
                     grouped(gradient, Form::ragged_k, sizes),
                     gathered(grouped(gradient, Form::ragged_k, sizes), 512),
                     compact(grouped(by_blocks(), Form::ragged_k, sizes)),
                     with_program({}, residual_and_norm()),
                     with_program({}, swiglu_quantized(GateLayout::halves, {1, 128}))});
  }
  std::size_t turn = 0;
  for (const Case& variant : variants) {
    const Task task = task_of(variant);
    std::vector<KernelConfig> configs;
    for (const Candidate& candidate : rank(task, Search::exhaustive).candidates)
      configs.push_back(parse_kernel_name(candidate.kernel));
    ASSERT_FALSE(configs.empty());
    const auto size_of = [](const KernelConfig& config) {
      return std::pair(config.tile_n, config.cluster_m);
    };
    if (!takes_all) configs = {std::ranges::max(configs, {}, size_of)};
    for (const KernelConfig& config : configs) {
      const Hardware gpu =
          test::described(std::array{110, 100, 103}.at(turn++ % (variant.dtype == int8 ? 2 : 3)));
      EXPECT_EQ(test::complaints_about(family.derive(task, config).program(), gpu), "")
          << name(config) << " for " << to_string(variant);
    }
  }
}

}  // namespace
}  // namespace tilemul::cuda::sm100
