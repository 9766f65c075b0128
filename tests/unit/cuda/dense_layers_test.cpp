// What the feed-forward layer and the loss launch at a model's sizes, and how much scratch they take.
#include <algorithm>

#include "layer_launches.hpp"
#include "layers/with_transpose.hpp"

namespace tilemul::test {
namespace {

using enum DType;

// Llama-3-8B's layers.
class DenseLaunches : public LayerLaunches {
 protected:
  static constexpr std::int64_t columns = 4096;
  static constexpr std::int64_t width = 14336;
  static constexpr std::int64_t classes = 128256;
  static constexpr std::size_t gibibyte = std::size_t{1} << 30;

  Names launches() { return std::exchange(driver_->launches, {}); }

  Names loss(std::int64_t tokens, const Axes& w = {classes, columns}, DType dtype = bfloat16) {
    linear_cross_entropy(
        array(0, {tokens, w[1]}, dtype), array(1, w, dtype), array(2, {tokens}, int64), array(3, {}, float32),
        {array(4, {tokens, w[1]}, float32), array(5, w, dtype == float16 ? float32 : dtype)});
    return launches();
  }

  void logprobs(std::int64_t tokens) {
    linear_logprobs(array(0, {tokens, columns}), array(1, {classes, columns}), array(2, {tokens}, int64),
                    array(3, {tokens}, float32));
  }
};

TEST_P(DenseLaunches, AnMlpIsSixMultipliesAndNothingElse) {
  constexpr std::int64_t tokens = 8192;
  const View x = array(0, {tokens, columns});
  const View gate_up = array(1, {2 * width, columns});
  const View down = array(2, {columns, width});
  const MutableView kept = array(4, {tokens, 2 * width});
  mlp(x, gate_up, down, array(3, x.shape), {}, kept);
  mlp_backward(array(3, x.shape), x, gate_up, down, {kept},
               {array(5, x.shape), array(6, gate_up.shape), array(7, down.shape)});
  EXPECT_EQ(launches(), Names(6, "multiply"));
}

TEST_P(DenseLaunches, BothOrientationsTakeOnePassThatCompilesWithoutComplaint) {
  const auto arrays = [](int region, const Axes& shape, std::int64_t block_rows) {
    return layers::QuantizedArrays{{block_rows, 128},
                                   array(region, shape, float8_e4m3fn),
                                   array(region + 1, {shape[0] / block_rows, shape[1] / 128}, float32)};
  };
  for (const DType dtype : {bfloat16, float32}) {
    for (const auto& [rows, transposed_rows] : {std::pair(1, 128), std::pair(1, 1), std::pair(128, 128)}) {
      layers::quantize_with_transpose(array(0, {width, columns}, dtype), arrays(1, {width, columns}, rows),
                                      arrays(3, {columns, width}, transposed_rows));
    }
  }
  EXPECT_EQ(launches(), Names(6, "moe_quantize_tiles"));
  EXPECT_EQ(compile_all("tilemul_moe_"), 6);
}

TEST_P(DenseLaunches, TheLossMakesEachLogitOnce) {
  Names names = loss(2048);
  std::erase(names, "finish");
  EXPECT_EQ(names, (Names{"loss_count", "multiply", "fold", "fold", "loss_add_losses", "loss_softmax_factors",
                          "multiply", "multiply"}));
  // Hopper's wide tiles leave few partial results, so that 4096 tokens fit.
  if (GetParam() == 90) {
    EXPECT_EQ(std::ranges::count(loss(8192), "loss_softmax_factors"), 2);
  }
}

TEST_P(DenseLaunches, TheLossKeepsToItsScratch) {
  for (const std::int64_t tokens : {4100, 8192, 300'000}) {
    loss(tokens);
    EXPECT_LE(driver_->scratch_bytes, gibibyte) << tokens;
    EXPECT_GT(driver_->scratch_bytes, gibibyte / 3) << tokens;
    logprobs(tokens);
    EXPECT_LE(driver_->scratch_bytes, gibibyte) << tokens;
  }
  loss(20'000, {262144, 5376}, float16);
  EXPECT_LE(driver_->scratch_bytes, gibibyte);
  loss(20'000, {262144, 5376});
  EXPECT_LE(driver_->scratch_bytes, gibibyte + std::size_t{262144} * 5376);
  // For tf32, the multiplies repack the logits' gradient.
  const config::Patch tf32("tf32", true);
  loss(20'000, {50257, 768}, float32);
  EXPECT_LE(driver_->scratch_bytes, gibibyte);
}

TEST_P(DenseLaunches, EachKernelOfTheLossCompilesWithoutComplaint) {
  loss(100, {1000, 64});
  loss(100, {1000, 64}, float16);
  loss(100, {1000, 64}, float32);
  logprobs(1);
  for (const Axes& shape : {Axes{classes, columns}, Axes{7}})
    linear_cross_entropy_backward(array(0, {}, float32), array(1, shape, float32), array(2, shape));
  linear_cross_entropy_backward(array(0, {}, float32), array(1, {8}), array(1, {8}));
  EXPECT_EQ(compile_all("tilemul_loss_"), 9);
}

TEST_P(DenseLaunches, HopperRoundsManyRowsForInt4) {
  const auto launches_of = [&](std::int64_t tokens, std::int64_t group_size, Reduction reduction,
                               std::string_view kind = "quantize") {
    const auto weights = [&](int region, std::int64_t rows, std::int64_t depth) {
      return Packed{PackedFormat::int4, depth, group_size, array(region, {rows, depth / 2}, uint8),
                    array(region + 1, {rows, depth / group_size})};
    };
    mlp(array(0, {tokens, columns}), weights(1, 2 * width, columns), weights(3, columns, width),
        array(5, {tokens, columns}), {.quantize_input = true, .reduction = reduction});
    return std::ranges::count_if(launches(),
                                 [=](const std::string& name) { return name.find(kind) != name.npos; });
  };
  EXPECT_EQ(launches_of(1194, 128, Reduction::deterministic), 0);
  EXPECT_EQ(launches_of(1194, 64, Reduction::deterministic), 0);
  EXPECT_EQ(launches_of(1195, 64, Reduction::deterministic, "requantize"), GetParam() == 90 ? 2 : 0);
  EXPECT_EQ(compile_all("tilemul_requantize"), GetParam() == 90 ? 1 : 0);
  EXPECT_EQ(launches_of(1195, 128, Reduction::batch_invariant), 0);
}

TEST_P(DenseLaunches, AListOfGateAndUpGetsTheKernelOfTheirJoinedWeights) {
  if (GetParam() != 90) GTEST_SKIP() << "only Hopper's kernels take lists";
  const auto product = [](int region, std::int64_t rows) {
    const Packed w{.format = PackedFormat::int4,
                   .columns = columns,
                   .group_size = 128,
                   .codes = array(region, {rows, columns / 2}, uint8),
                   .scale = array(region + 1, {columns / 128, rows}).transposed(),
                   .zeros = array(region + 2, {columns / 128, rows}, uint8).transposed()};
    return Multiply{array(0, {1, columns}), Operand(w).transposed(), array(region + 3, {1, rows})};
  };
  matmul_many(std::array{product(1, width), product(5, width)});
  matmul_many(std::array{product(1, 2 * width)});
  ASSERT_EQ(compiler_->programs.size(), 2);
  EXPECT_EQ(compiler_->programs[0].entry, compiler_->programs[1].entry);
}

INSTANTIATE_TEST_SUITE_P(On, DenseLaunches, testing::Values(90, 80), testing::PrintToStringParamName());

}  // namespace
}  // namespace tilemul::test
