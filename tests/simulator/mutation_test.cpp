// Faults planted in the real kernels' text are caught, and the same multiply is right without them.
// When the kernel is reworded, a mutation fails to apply and says so: reword it to match.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "probe.hpp"
#include "tilemul/config.hpp"

namespace tilemul::simulator {
namespace {

constexpr std::int64_t rows = 200;
constexpr std::int64_t depth = 432;
constexpr std::int64_t aligned_columns = 256;  // Stored by TMA.
constexpr std::int64_t odd_columns = 255;      // Stored by the threads.

constexpr const char* cooperative = "sm90_cooperative_128x128x64_cluster2x1_stages3";
constexpr const char* pingpong = "sm90_pingpong_64x64x64_stages3";
constexpr const char* cluster_split_k = "sm90_cooperative_64x64x64_stages3_join2x1";
constexpr const char* scaled = "sm90_cooperative_128x64x128_stages2";
constexpr const char* scaled_pingpong = "sm90_pingpong_64x64x128_stages2";
constexpr const char* sm80 = "sm80_64x64x64_stages3";

// Small integers, so that every sum is exact.
float element(std::int64_t index, std::int64_t salt) {
  return static_cast<float>(index * (index + salt) / 7 % 9 - 4);
}

// One multiply, on a simulated GPU of its own: of bfloat16 or, for a scaled kernel, of int8 with block
// scales.
class Multiply {
 public:
  Multiply(std::int64_t columns, std::shared_ptr<cuda::Compiler> compiler)
      : columns_(columns), backend_(cuda::make_backend(memory_.driver(), std::move(compiler))) {}

  // A fault's message, "wrong answer" or "right answer". Each run has another order of events.
  std::string verdict(const char* kernel, int runs) {
    const Device device = Device::cuda();
    const bool is_scaled = kernel == scaled || kernel == scaled_pingpong;
    const Operand a = is_scaled ? scaled_operand(rows, 1, 1) : dense_operand(rows, 1);
    const Operand w = is_scaled ? scaled_operand(columns_, 2, 128) : dense_operand(columns_, 2);
    float* const out = memory_.upload(std::vector<float>(rows * columns_));
    const Description call =
        describe(a, w.transposed(), MutableView(out, DType::float32, {rows, columns_}, device));
    const Settings settings{.cache_dir =
                                std::get<std::string>(config::get("cache_dir", config::Scope::cuda))};
    const auto steps = backend_->build({.problem = call.problem, .settings = settings}, kernel);
    const std::vector<float> expected = product();
    for (int run = 0; run < runs; ++run) {
      std::fill_n(out, expected.size(), 0.5F);
      std::string fault = fault_of([&] { steps.run(call.arguments, nullptr, {}); });
      if (fault != no_fault) return fault;
      if (!std::equal(expected.begin(), expected.end(), out)) return "wrong answer";
    }
    return "right answer";
  }

 private:
  Operand dense_operand(std::int64_t lines, std::int64_t salt) {
    std::vector<std::uint16_t> bits(lines * depth);
    for (std::int64_t i = 0; i < lines * depth; ++i)
      bits[i] = std::bit_cast<std::uint32_t>(element(i, salt)) >> 16;
    return View(memory_.upload(bits), DType::bfloat16, {lines, depth}, Device::cuda());
  }

  // The scales are 1, and lie as TMA takes them.
  Operand scaled_operand(std::int64_t lines, std::int64_t salt, std::int64_t block_lines) {
    std::vector<std::int8_t> values(lines * depth);
    for (std::int64_t i = 0; i < lines * depth; ++i) values[i] = static_cast<std::int8_t>(element(i, salt));
    const Block block{block_lines, 128};
    const Axes blocks{divide_up(lines, block.rows), divide_up(depth, block.columns)};
    const float* const scales = memory_.upload(std::vector<float>(blocks[0] * blocks[1], 1));
    return Scaled{View(memory_.upload(values), DType::int8, {lines, depth}, Device::cuda()),
                  View(scales, DType::float32, blocks, {1, blocks[0]}, Device::cuda()), block};
  }

  [[nodiscard]] std::vector<float> product() const {
    std::vector<float> accum(rows * columns_);
    std::vector<float> line(columns_);
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t column = 0; column < columns_; ++column)
        line[column] = element(column * depth + k, 2);
      for (std::int64_t row = 0; row < rows; ++row) {
        const float left = element(row * depth + k, 1);
        for (std::int64_t column = 0; column < columns_; ++column)
          accum[row * columns_ + column] += left * line[column];
      }
    }
    return accum;
  }

  std::int64_t columns_;
  Allocations memory_{make_driver({.sm_count = 2})};
  std::unique_ptr<Backend> backend_;
};

struct Plant {
  const char* name;
  const char* file;
  const char* from;
  const char* to;
  std::vector<const char*>
      verdicts;  // Any of these, since the order of events decides what goes wrong first.
  const char* kernel = cooperative;
  std::int64_t columns = aligned_columns;
};

void PrintTo(const Plant& plant, std::ostream* stream) { *stream << plant.name; }

std::vector<Plant> plants() {
  return {
      {"StageReleasedEarly", "mainloop.cuh", "ptx::wgmma_wait<1>();", "", {"race at"}},
      {"ConsumerWaitsOnWrongPhase",
       "pipeline.cuh",
       "wait(full(stage_), parity_)",
       "wait(full(stage_), parity_ ^ 1)",
       {"race at", "deadlock"}},
      {"ProducerWaitsOnWrongPhase",
       "pipeline.cuh",
       "wait(empty(stage_), parity_ ^ 1)",
       "wait(empty(stage_), parity_)",
       {"deadlock"}},
      {"TooManyBytesExpected",
       "producer.cuh",
       "pipeline.full(), bytes)",
       "pipeline.full(), bytes + 16)",
       {"0 of 1 arrivals and 16 bytes"}},
      {"TooFewBytesExpected",
       "producer.cuh",
       "pipeline.full(), bytes)",
       "pipeline.full(), bytes / 2)",
       {"race at", "deadlock"}},
      {"WrongOperandSwizzle",
       "stage.cuh",
       "(operand.descriptor & 0xffffffff00000000ULL)",
       "(operand.descriptor & 0xffffffff00000000ULL ^ 3ULL << 62)",
       {"wrong answer"}},
      {"WrongStoreSwizzle", "store.cuh", "line % 8 * 16", "line % 4 * 16", {"wrong answer"}},
      {"StorePastTheEdge",
       "store.cuh",
       "int32{rows}, origin.end_row - origin.row",
       "int32{rows}, origin.end_row - origin.row + 1",
       {"out of bounds"},
       cooperative,
       odd_columns},
      {"MissingWgmmaWait", "mainloop.cuh", "ptx::wgmma_wait<0>();", "", {"race at", "wgmma"}},
      {"MissingStoreWait",
       "store.cuh",
       "if (kernel.store.uses_tma && coord_.is_leader()) {",
       "if (false) {",
       {"a TMA store's source was written"}},
      {"MissingLastStoreWait",
       "kernel.cuh",
       "ptx::wait_for_store_reads<0>();",
       ";",
       {"TMA store still reading"}},
      {"ClusterNotDrained", "kernel.cuh", "pipeline.drain();", ";", {"which has exited"}},
      {"ClusterNotSynchronised",
       "kernel.cuh",
       "ptx::sync_cluster();",
       "ptx::sync_block();",
       {"not initialised"}},
      {"OrderBarrierNotAwaited",
       "kernel.cuh",
       "order_barrier_.wait();",
       "",
       {"race at", "deadlock", "arrival too many"},
       pingpong},
      {"ScalesReplacedBeforeUse", "scale_copy.cuh", "pipeline.phase()", "0", {"can overtake"}, scaled},
      {"OrderBarrierPassedBeforeScalesAreUsed",
       "promoting_mainloop.cuh",
       "ptx::fence_shared_for_tma();",
       "",
       {"can overtake"},
       scaled_pingpong},
      {"ClusterSplitKReleasedBeforeUse",
       "kernel.cuh",
       "output.store(accum, ring_, pipeline_);\n        split_k_.release();",
       "ptx::sync_warp(); split_k_.release(); output.store(accum, ring_, pipeline_);",
       {"can overtake"},
       cluster_split_k},
      {"ProducerStartsEarly",
       "producer.cuh",
       "step == work.first_step",
       "false",
       {"before wait_for_previous_kernel"}},
      {"LoaderStartsEarly",
       "loader.cuh",
       "!has_waited",
       "false",
       {"before wait_for_previous_kernel"},
       scaled},
      {"CopiesNotAwaited",
       "mainloop.cuh",
       "wait_for_copies<lead - 1>",
       "wait_for_copies<lead>",
       {"in flight"},
       sm80},
      {"StepsNotSynchronised", "mainloop.cuh", "ptx::sync_block();", "", {"in flight", "wrong answer"}, sm80},
      {"TailNotCopied",
       "operand_copy.cuh",
       "if (!has_tail(step)) return;",
       "return;",
       {"wrong answer"},
       sm80},
  };
}

class PlantedFault : public testing::TestWithParam<Plant> {};

TEST_P(PlantedFault, IsCaught) {
  const Plant& plant = GetParam();
  ASSERT_EQ(Multiply(plant.columns, make_compiler()).verdict(plant.kernel, 2), "right answer");
  const Mutation mutation{concat("cuda/", plant.kernel == sm80 ? "sm80" : "sm90", "/device/", plant.file),
                          plant.from, plant.to};
  const std::string verdict = Multiply(plant.columns, make_compiler({mutation})).verdict(plant.kernel, 32);
  const auto matches = [&](const char* part) { return verdict.find(part) != std::string::npos; };
  EXPECT_TRUE(std::ranges::any_of(plant.verdicts, matches)) << verdict;
}

INSTANTIATE_TEST_SUITE_P(Kernel, PlantedFault, testing::ValuesIn(plants()),
                         testing::PrintToStringParamName());

TEST(Mutation, ThatDoesNotApplyIsRefused) {
  Multiply multiply(aligned_columns, make_compiler({{"cuda/sm90/device/pipeline.cuh", "no such text", ""}}));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "holds no `no such text`",
                      fault_of([&] { multiply.verdict(cooperative, 1); }));
}

}  // namespace
}  // namespace tilemul::simulator
