// Faults planted in the real kernels' text are caught, and the same multiply is right without them.
// When the kernel is reworded, a mutation fails to apply and says so: reword it to match.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <filesystem>

#include "conformance/harness/rng.hpp"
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
constexpr const char* sm100 = "sm100_128x32x64_stages3";
constexpr const char* sm100_pair = "sm100_128x32x64_cluster2x1_stages3";
constexpr const char* sm100_promoting = "sm100_128x32x128_stages2";
constexpr const char* sm100_block_scaled = "sm100_128x64x128_stages3";
constexpr const char* sm80 = "sm80_64x64x64_stages3";

// Small integers, so that every sum is exact.
float element(std::int64_t index, std::int64_t salt) {
  return static_cast<float>(index * (index + salt) / 7 % 9 - 4);
}

// One multiply, on a simulated GPU of its own: of bfloat16 or, for a scaled kernel, of int8 or FP8 with
// block scales.
class Multiply {
 public:
  Multiply(std::int64_t columns, std::shared_ptr<cuda::Compiler> compiler, int capability = 90)
      : columns_(columns),
        memory_(make_driver({.sm_count = 2, .compute_capability = capability})),
        backend_(cuda::make_backend(memory_.driver(), std::move(compiler))) {}

  // A fault's message, "wrong answer" or "right answer". Each run has another order of events.
  std::string verdict(const char* kernel, int runs) {
    const Device device = Device::cuda();
    const bool is_scaled = kernel == scaled || kernel == scaled_pingpong || kernel == sm100_promoting;
    const auto operand = [&](std::int64_t lines, std::int64_t salt, std::int64_t block_lines) {
      if (kernel == sm100_block_scaled) return mxfp8_operand(lines, salt);
      return is_scaled ? scaled_operand(lines, salt, block_lines) : dense_operand(lines, salt);
    };
    const Operand a = operand(rows, 1, 1);
    const Operand w = operand(columns_, 2, 128);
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

  // Neighbouring blocks have different scales, which the elements undo.
  Operand mxfp8_operand(std::int64_t lines, std::int64_t salt) {
    const Block block{1, 32};
    const std::int64_t blocks = divide_up(depth, block.columns);
    std::vector<std::uint8_t> values(lines * depth);
    std::vector<std::uint8_t> scales(lines * blocks);
    for (std::int64_t i = 0; i < lines * depth; ++i) {
      const std::int64_t scale = i / depth * blocks + i % depth / block.columns;
      scales[scale] = 127 + scale % 3;
      const auto bits = std::bit_cast<std::uint32_t>(element(i, salt) / static_cast<float>(1 << scale % 3));
      values[i] = bits == 0 ? 0 : (bits >> 24 & 0x80) | ((bits >> 20 & 0x7ff) - (120 << 3));
    }
    return Scaled{View(memory_.upload(values), DType::float8_e4m3fn, {lines, depth}, Device::cuda()),
                  View(memory_.upload(scales), DType::float8_e8m0fnu, {lines, blocks}, Device::cuda()),
                  block};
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
  Allocations memory_;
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

// Each takes seconds to compile, so most wait for SIMULATOR_FULL.
std::vector<Plant> sm100_plants() {
  constexpr const char* ring = "accumulator_ring.cuh";
  const char* const wrong = "wrong answer";
  std::vector<Plant> plants{
      {"AccumulatorNotAwaited",
       "issuer.cuh",
       "if (opens_sum) accumulators_.wait_until_empty();",
       "",
       {"race in tensor memory", "nobody waited", wrong},
       sm100},
      {"StageReleasedAtIssue",
       "issuer.cuh",
       "ptx::tcgen05_commit<blocks>(pipeline_.empty())",
       "ptx::arrive(pipeline_.empty())",
       {"race at"},
       sm100},
  };
  if (conformance::from_environment("SIMULATOR_FULL", 0) == 0) return plants;
  plants.insert(
      plants.end(),
      {
          {"NoFenceAfterStage",
           "issuer.cuh",
           "ptx::fence_after_thread_sync();",
           "",
           {"no fence_after"},
           sm100},
          {"NoFenceAfterAccumulator", ring, "ptx::fence_after_thread_sync();", "", {"no fence_after"}, sm100},
          {"NoFenceBeforeRelease", ring, "ptx::fence_before_thread_sync();", "", {"without its wait"}, sm100},
          {"FragmentsNotAwaited",
           "consumer.cuh",
           "ptx::wait_for_fragments();",
           "",
           {"without its wait"},
           sm100},
          {"SumsHandedOverAtIssue",
           ring,
           "ptx::tcgen05_commit<blocks>(full(index_))",
           "ptx::arrive(full(index_))",
           {"race in tensor memory"},
           sm100},
          {"OldSumsKept", "issuer.cuh", "!opens_sum || mma > first_mma", "true", {wrong}, sm100},
          {"WrongQuarter",
           "consumer.cuh",
           "warp % warpgroup_warps / 2",
           "warp / warpgroup_warps",
           {"cannot reach"},
           sm100},
          {"WrongType", "interface.cuh", "? 0 : 1;", "? 1 : 0;", {wrong}, sm100},
          {"WrongSwizzle",
           "interface.cuh",
           "return of_wgmma |",
           "return (of_wgmma ^ 3ULL << 62) |",
           {wrong},
           sm100},
          {"TensorMemoryNotFreed",
           "kernel.cuh",
           "AccumulatorRing<kernel>().free();",
           ";",
           {"has not freed"},
           sm100},
          {"FreedEarly",
           "kernel.cuh",
           "  sync_all<kernel>();\n  if (warp == issuer_warp) AccumulatorRing<kernel>().free",
           "if (warp == issuer_warp) AccumulatorRing<kernel>().free",
           {"in use", "not allocated"},
           sm100},
          {"PairNotSynchronised",
           "kernel.cuh",
           "ptx::sync_cluster();",
           ";",
           {"not initialised", "not allocated", "has exited"},
           sm100_pair},
          {"PairLoadsOneHalf",
           "../../sm90/device/producer.cuh",
           "ptx::block_index() % 2",
           "0",
           {wrong},
           sm100_pair},
          {"PairReleasesOneBlock",
           ring,
           "blocks * kernel.consumers",
           "kernel.consumers",
           {"race in tensor memory", "nobody waited", "deadlock", wrong},
           sm100_pair},
          {"ScalesNotHeld",
           "../../sm90/device/scale_copy.cuh",
           "pipeline.phase()",
           "0",
           {"can overtake"},
           sm100_promoting},
          {"WrongScaleSlot", "issuer.cuh", "slot % atom_slots * next_slot", "0", {wrong}, sm100_block_scaled},
          {"WrongAtomLayout",
           "interface.cuh",
           "line / warp_threads * atom_slots + slot",
           "line / warp_threads + slot * 4",
           {wrong},
           sm100_block_scaled},
          {"ScalesNotFenced",
           "issuer.cuh",
           "|| is_block_scaled) ptx",
           ") ptx",
           {"no proxy fence"},
           sm100_block_scaled},
          {"StagesShareScaleColumns",
           "issuer.cuh",
           "pipeline_.stage() * atoms + atom",
           "atom",
           {"race in tensor memory"},
           sm100_block_scaled},
      });
  return plants;
}

class PlantedFault : public testing::TestWithParam<Plant> {};

TEST_P(PlantedFault, IsCaught) {
  const Plant& plant = GetParam();
  const std::string_view kernel = plant.kernel;
  const std::string_view family = kernel.substr(0, kernel.find('_'));
  const int capability = family == "sm100" ? 100 : 90;
  ASSERT_EQ(Multiply(plant.columns, make_compiler(), capability).verdict(plant.kernel, 2), "right answer");
  const Mutation mutation{(std::filesystem::path("cuda") / family / "device" / plant.file).lexically_normal(),
                          plant.from, plant.to};
  const std::string verdict =
      Multiply(plant.columns, make_compiler({mutation}), capability).verdict(plant.kernel, 32);
  const auto matches = [&](const char* part) { return verdict.find(part) != std::string::npos; };
  EXPECT_TRUE(std::ranges::any_of(plant.verdicts, matches)) << verdict;
}

INSTANTIATE_TEST_SUITE_P(Kernel, PlantedFault, testing::ValuesIn(plants()),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Sm100, PlantedFault, testing::ValuesIn(sm100_plants()),
                         testing::PrintToStringParamName());

TEST(Mutation, ThatDoesNotApplyIsRefused) {
  Multiply multiply(aligned_columns, make_compiler({{"cuda/sm90/device/pipeline.cuh", "no such text", ""}}));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "holds no `no such text`",
                      fault_of([&] { multiply.verdict(cooperative, 1); }));
}

}  // namespace
}  // namespace tilemul::simulator
