// What a mixture of experts launches at a model's sizes, and that those kernels keep to their registers.
#include <algorithm>

#include "layer_launches.hpp"
#include "tilemul/prepare_layers.hpp"

namespace tilemul::test {
namespace {

// Qwen3-30B-A3B's layer.
class MoeLaunches : public LayerLaunches {
 protected:
  static constexpr std::int64_t experts = 128;
  static constexpr std::int64_t top_k = 8;
  static constexpr std::int64_t columns = 2048;
  static constexpr std::int64_t width = 768;

  void call_forward(std::int64_t tokens) const {
    moe(array(0, {tokens, columns}), gate_up_, down_, array(3, {tokens, top_k}, DType::int64),
        array(4, {tokens, top_k}), array(5, {tokens, columns}));
  }

  void call_forward_in_fp8(std::int64_t tokens) const {
    const auto scaled = [](int region, const Axes& shape) {
      return Scaled{array(region, shape, DType::float8_e4m3fn),
                    array(region + 10, {experts, shape[1] / 128, shape[2] / 128}, DType::float32),
                    {128, 128}};
    };
    moe(array(0, {tokens, columns}), scaled(1, gate_up_.shape), scaled(2, down_.shape),
        array(3, {tokens, top_k}, DType::int64), array(4, {tokens, top_k}), array(5, {tokens, columns}),
        {.quantize_input = true});
  }

  Names forward(std::int64_t tokens) {
    call_forward(tokens);
    return std::exchange(driver_->launches, {});
  }

  Names forward_in_fp8(std::int64_t tokens) {
    call_forward_in_fp8(tokens);
    return std::exchange(driver_->launches, {});
  }

  Names backward(std::int64_t tokens, const MoeOptions& options = {}) {
    moe_backward(array(5, {tokens, columns}), array(0, {tokens, columns}), gate_up_, down_,
                 array(3, {tokens, top_k}, DType::int64), array(4, {tokens, top_k}),
                 {array(6, {tokens * top_k, 2 * width})},
                 {array(7, {tokens, columns}), array(8, gate_up_.shape), array(9, down_.shape),
                  array(10, {tokens, top_k})},
                 options);
    return std::exchange(driver_->launches, {});
  }

  View gate_up_ = array(1, {experts, 2 * width, columns});
  View down_ = array(2, {experts, columns, width});
};

TEST_P(MoeLaunches, TheSortListsTheStripsOfBothMultiplies) {
  for (const std::int64_t tokens : {1, 2, 4, 16, 128, 1024})
    EXPECT_EQ(forward(tokens), (Names{"moe_sort_choices", "multiply", "multiply", "moe_combine"})) << tokens;
  EXPECT_EQ(forward(8192),
            (Names{"moe_count_choices", "moe_sort_choices", "multiply", "multiply", "moe_combine"}));
}

TEST_P(MoeLaunches, TheSortAlsoQuantisesAFewTokens) {
  EXPECT_EQ(forward_in_fp8(16).front(), "moe_sort_and_quantize");
  EXPECT_EQ(forward_in_fp8(2048).front(), "quantize_blocks");
}

TEST_P(MoeLaunches, HopperRoundsPackedWeightsForManyRows) {
  const auto int4 = [](int region, const Axes& shape) {
    return Packed{PackedFormat::int4, shape[2], 128,
                  array(region, {experts, shape[1], shape[2] / 2}, DType::uint8),
                  array(region + 10, {experts, shape[1], shape[2] / 128})};
  };
  const auto roundings = [&](std::int64_t tokens) {
    moe(array(0, {tokens, columns}), int4(1, gate_up_.shape), int4(2, down_.shape),
        array(3, {tokens, top_k}, DType::int64), array(4, {tokens, top_k}), array(5, {tokens, columns}),
        {.quantize_input = true});
    return std::ranges::count(std::exchange(driver_->launches, {}), "requantize");
  };
  constexpr std::int64_t enough = 1024 * experts / top_k;
  EXPECT_EQ(roundings(enough - 1), 0);
  EXPECT_EQ(roundings(enough), GetParam() == 90 ? 2 : 0);
  const config::Patch invariant("reduction_bfloat16", "batch_invariant");
  EXPECT_EQ(roundings(enough), 0);
}

TEST_P(MoeLaunches, HopperCopiesManyTokensInFp8WithTheirScales) {
  EXPECT_EQ(std::ranges::count(forward_in_fp8(2048), "moe_gather"), 0);
  EXPECT_EQ(std::ranges::count(forward_in_fp8(8192), "moe_gather"), GetParam() == 90 ? 2 : 0);
}

TEST_P(MoeLaunches, PreparingRunsNothingAndLeavesNothingToLoad) {
  const auto both_formats = [&](std::int64_t tokens) {
    call_forward(tokens);
    call_forward_in_fp8(tokens);
  };
  prepare_layers(80, both_formats);
  EXPECT_EQ(driver_->launches, Names{});
  const std::size_t loaded = driver_->names.size();
  for (std::int64_t tokens = 1; tokens <= 80; ++tokens) both_formats(tokens);
  EXPECT_NE(driver_->launches, Names{});
  EXPECT_EQ(driver_->names.size(), loaded);
  both_formats(8192);
  EXPECT_GT(driver_->names.size(), loaded);
}

TEST_P(MoeLaunches, ScratchIsBoundedForLongInputs) {
  forward(1'000'000);
  EXPECT_LT(driver_->scratch_bytes, std::size_t{1100} << 20);
}

TEST_P(MoeLaunches, TheBackwardPassHasFourMultipliesAndRepacksNothing) {
  EXPECT_EQ(backward(8192),
            (Names{"moe_count_choices", "moe_sort_choices", "multiply", "fold", "moe_weights_gradient",
                   "multiply", "multiply", "multiply", "moe_combine"}));
}

TEST_P(MoeLaunches, TheBackwardPassInFp8TransposesEachOperandOnce) {
  const std::string tiles = "moe_quantize_tiles";
  EXPECT_EQ(backward(8192, {.fp8_training = true}),
            (Names{tiles, tiles, "quantize_blocks", "moe_count_choices", "moe_sort_choices", "multiply",
                   "fold", "moe_weights_gradient", "moe_pad_groups", tiles, tiles, "multiply", tiles, tiles,
                   "multiply", "multiply", "moe_combine"}));
  EXPECT_LT(driver_->scratch_bytes, std::size_t{1600} << 20);
}

TEST_P(MoeLaunches, TheKernelsOfTheWeightsGradientsCompileWithoutComplaint) {
  backward(8192);
  backward(8192, {.fp8_training = true});
  EXPECT_GE(compile_all("tilemul_sm"), 5);
}

TEST_P(MoeLaunches, EachKernelCompilesWithoutComplaint) {
  backward(8192, {.down_bias = array(11, {experts, columns}), .fp8_training = true});
  round_weights(down_, {array(3, down_.shape, DType::float8_e4m3fn),
                        array(4, {experts, width, columns}, DType::float8_e4m3fn),
                        array(5, {experts, columns / 128, width / 128}, DType::float32)});
  forward_in_fp8(1);
  route(array(0, {9, experts}), array(1, {9, top_k}, DType::int32), array(2, {9, top_k}),
        {.bias = array(3, {experts}, DType::float32)});
  EXPECT_EQ(compile_all("tilemul_moe_"), 13);
}

INSTANTIATE_TEST_SUITE_P(On, MoeLaunches, testing::Values(90, 80), testing::PrintToStringParamName());

}  // namespace
}  // namespace tilemul::test
