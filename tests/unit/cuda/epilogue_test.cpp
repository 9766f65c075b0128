// Epilogue programs take the fast paths, and their kernels compile with no spill and no notice.
#include <gtest/gtest.h>

#include <set>

#include "complaints.hpp"
#include "cuda/backend.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "cuda/sm80/host/traits.hpp"
#include "cuda/sm90/host/epilogue.hpp"
#include "cuda/sm90/host/traits.hpp"
#include "example_programs.hpp"

namespace tilemul::cuda {
namespace {

using test::complaints_about;
using test::h200;
using test::Layer;

constexpr std::array layers{Layer{8192, 6144, 4096}, Layer{8192, 28672, 4096}, Layer{8192, 7168, 2048}};

KernelConfig best_of(const KernelFamily& family, const Task& task) {
  return parse_kernel_name(family.rank(task, Search::quick).candidates.at(0).kernel);
}

class Examples : public testing::TestWithParam<test::ExampleProgram> {};

// At K = 8 the epilogue is all the work, as it is in an eager backward pass.
TEST_P(Examples, MoveTheirMatricesByTma) {
  for (const Layer& layer : {layers[0], layers[1], layers[2], Layer{8192, 4096, 8}, Layer{3001, 11008, 8}}) {
    const Task task = sm90::family.lower(GetParam().on(layer), h200());
    const device::sm90::Constants kernel = sm90::traits_of(task, best_of(sm90::family, task)).constants;
    for (int i = 0; i < task.epilogue.result_count; ++i)
      EXPECT_EQ(kernel.store.results[i].by_tma, !task.epilogue.results[i].is_reduction()) << i;
    for (int i = 0; i < task.epilogue.input_count; ++i) {
      const device::EpilogueInput& input = kernel.epilogue.inputs[i];
      const bool is_aligned_table =
          input.kind == device::InputKind::table && input.access == device::AccessPattern::pairs;
      EXPECT_TRUE(kernel.source.inputs[i].by_tma || input.is_vector() || is_aligned_table ||
                  input.access == device::AccessPattern::number)
          << i;
    }
  }
}

TEST_P(Examples, EachCompilesCleanlyOnHopper) {
  std::set<std::string> compiled;
  for (const Layer& layer : layers) {
    const Task task = sm90::family.lower(GetParam().on(layer), h200());
    const KernelConfig config = best_of(sm90::family, task);
    const Program program = sm90::family.derive(task, config).program();
    if (!compiled.insert(program.source).second) continue;
    EXPECT_EQ(complaints_about(program), "") << name(config);
    if (config.splits_k()) {
      EXPECT_EQ(complaints_about(finish_program(task)), "");
    }
  }
}

TEST_P(Examples, EachCompilesCleanlyOnAmpere) {
  const Hardware gpu = test::described(86);  // Its epilogue runs while registers hold half of the sums.
  const Request request = GetParam().on(layers[0]);
  const Task task = sm80::family.lower(request, gpu);
  // A second step quantises there.
  ASSERT_EQ(sm80::family.rank(task, Search::quick).candidates.empty(), task.epilogue.quantizes());
  if (task.epilogue.quantizes()) return;
  const KernelConfig config = best_of(sm80::family, task);
  EXPECT_EQ(complaints_about(sm80::family.derive(task, config).program(), gpu), "") << name(config);
}

INSTANTIATE_TEST_SUITE_P(Programs, Examples, testing::ValuesIn(test::example_programs()),
                         testing::PrintToStringParamName());

TEST(UnalignedMatrixInput, IsLoadedByElementAndCompilesCleanly) {
  for (const std::int64_t n : {3001, 3002}) {
    const Task task = sm90::family.lower(test::residual_and_norm({2999, n, 1024}), h200());
    const KernelConfig config = best_of(sm90::family, task);
    for (const bool swapped : {false, true})
      EXPECT_EQ(sm90::with_access_patterns(task, swapped).inputs[0].access, device::AccessPattern::strided);
    EXPECT_EQ(complaints_about(sm90::family.derive(task, config).program()), "") << name(config);
  }
}

TEST(Folds, EachCompilesCleanly) {
  using enum device::ResultKind;
  for (const device::Folding folding :
       {device::Folding{sum, DType::float32}, {logsumexp, DType::float32}, {max, DType::float64}}) {
    EXPECT_EQ(complaints_about(fold_program(folding)), "");
  }
}

TEST(EpilogueSource, HoldsNoNameAndNoArgumentsValue) {
  const auto source_of = [](const std::string& name, double value) {
    const Epilogue epilogue({Expression::accumulator() * Expression::argument(0)}, {name});
    const Task task = sm90::family.lower(Layer(layers[0]).run(epilogue, {DType::bfloat16}, value), h200());
    return sm90::family.derive(task, best_of(sm90::family, task)).program().source;
  };
  EXPECT_EQ(source_of("gain", 2), source_of("*/ scale", 3));
}

TEST(EpilogueParameters, OfTheKeywordsLetElevenProblemsShareALaunch) {
  Request request = test::linear_request(512, 512, 512);
  Problem& problem = request.problem;
  problem.c = problem.out;
  problem.bias = Layout{.dtype = DType::bfloat16, .column_stride = 1};
  const Task task = sm90::family.lower(request, h200());
  const auto kernel = sm90::traits_of(task, parse_kernel_name("sm90_cooperative_128x128x64")).constants;
  EXPECT_EQ(device::sm90::max_list_problems(kernel), 11);
}

TEST(RowReductions, HaveOneSpanAndOneOrderUnderBatchInvariant) {
  for (const std::int64_t m : {1, 48, 8192}) {
    Request request = test::residual_and_norm({m, 4096, 4096});
    request.reduction = Reduction::batch_invariant;
    for (const KernelFamily* family : {&sm90::family, &sm80::family}) {
      const Task task = family->lower(request, h200());
      const Ranking ranking = family->rank(task, Search::exhaustive);
      ASSERT_FALSE(ranking.candidates.empty());
      for (const Candidate& candidate : ranking.candidates) {
        const KernelConfig config = parse_kernel_name(candidate.kernel);
        EXPECT_EQ(family->derive(task, config).spans[1], 64) << candidate.kernel;
        EXPECT_FALSE(family == &sm90::family && config.swapped) << candidate.kernel;
      }
    }
  }
}

TEST(QuantizedResults, AreMadeInTheKernelUnlessItsTilesWouldLeaveSmsIdle) {
  const auto is_in_kernel = [](const Hardware& gpu, std::int64_t m, Block block) {
    return make_backend(make_offline_driver(gpu))
        ->quantizes_in_kernel(test::quantized({m, 2048, 8192}, block), 0);
  };
  for (const Block block : {Block{1, 128}, {1, 32}, {128, 1}, {128, 128}}) {
    EXPECT_TRUE(is_in_kernel(h200(), 8192, block));
    EXPECT_FALSE(is_in_kernel(test::described(89), 8192, block));
  }
  EXPECT_FALSE(is_in_kernel(h200(), 8192, {1, whole_axis}));
  EXPECT_FALSE(is_in_kernel(h200(), 4, {1, 128}));
}

}  // namespace
}  // namespace tilemul::cuda
