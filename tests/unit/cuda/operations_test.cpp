// Every listed GPU, and those that are not, gets an sm80 kernel within its limits for every operation; and
// all that the operation launches compiles for it without a spill. TILEMUL_TEST_ALL_CANDIDATES=1 compiles
// every candidate, for many rows and for few, and not only the planner's choice for one of them.
#include <cstdlib>

#include "complaints.hpp"
#include "conformance/cases/formats.hpp"
#include "conformance/harness/planning.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "cuda/sm80/host/traits.hpp"
#include "stand_ins.hpp"
#include "support.hpp"

namespace tilemul::cuda::sm80 {
namespace {

using conformance::Case;
using test::described;

constexpr std::int64_t few_rows = 8;
constexpr std::int64_t many_rows = 4096;

std::vector<Case> operations(std::int64_t m) {
  using namespace conformance;  // NOLINT(google-build-using-namespace)
  using enum DType;
  const auto layer = [m](Case spec) {
    spec.m = m;
    spec.n = spec.k = 4096;
    return spec;
  };
  const auto experts = [&](Form form, const Case& spec = {}) {
    const std::int64_t size = form == Form::ragged_m ? m / 8 : form == Form::masked ? m : 512;
    return grouped(layer(spec), form, std::vector(8, size));
  };
  return {
      layer({}),
      layer({.dtype = float16,
             .a = column_major,
             .b = row_major,
             .bias = Addend{},
             .activation = Activation::gelu}),
      layer({.dtype = float32, .tf32 = true}),
      layer({.dtype = float32}),
      layer({.dtype = float64}),
      layer({.dtype = int8, .b = row_major}),
      layer(by_rows()),
      layer(by_blocks({.activation = Activation::swiglu})),
      layer({.b_format = with_zeros(packed(PackedFormat::int4))}),
      layer({.dtype = float16, .b_format = packed(PackedFormat::int8, 64, float16)}),
      layer({.b_format = scaled(e4m3, {128, 128})}),
      layer({.b_format = packed(PackedFormat::nvfp4)}),
      layer({.b_format = across_k(packed(PackedFormat::int4))}),
      layer({.b_format = sparse()}),
      layer({.a_format = scaled(e4m3, per_row), .b_format = sparse(scaled(e4m3, per_row))}),
      experts(Form::ragged_m),
      weighted(gathered(experts(Form::ragged_m, {.b_format = packed(PackedFormat::mxfp4)}), m)),
      experts(Form::masked, by_blocks()),
      experts(Form::ragged_n, {.dtype = float32}),
      experts(Form::ragged_k, {.a = column_major, .b = row_major}),
      layer({.b_format = with_order(packed(PackedFormat::int4))}),
      layer({.dtype = float16, .b_format = across_k(with_order(packed(PackedFormat::int4)))}),
      layer({.dtype = float16, .b_format = scaled(int8, {1, 128})}),
  };
}

Request request_for(const Case& spec) {
  return {.problem = conformance::description_for(Device::cuda(), spec).problem, .tf32 = spec.tf32};
}

void expect_within_limits(const Hardware& gpu, const Request& request) {
  const Ranking ranking = make_backend(make_offline_driver(gpu), std::make_shared<test::EchoCompiler>())
                              ->rank(request, Search::quick);
  ASSERT_FALSE(ranking.candidates.empty());
  const KernelConfig config = parse_kernel_name(ranking.candidates.front().kernel);
  const KernelTraits traits = traits_of(family.lower(request, gpu), config);
  ASSERT_EQ(config.schedule, multistage);
  EXPECT_GT(traits.shared_bytes, 0);
  EXPECT_LE((traits.shared_bytes + 1024) * config.blocks_per_sm, gpu.shared_bytes_per_block + 1024);
  if (request.reduction == Reduction::batch_invariant && request.problem.a.dtype != DType::int8) {
    EXPECT_TRUE(config.k_partitions() == 1 && !config.splits_k());
  }
}

TEST(Sm80Family, ServesEveryOperationOnEveryGpu) {
  for (const int capability : {80, 86, 87, 88, 89, 100, 101, 103, 110, 120, 121, 130}) {
    for (const std::int64_t m : {few_rows, many_rows}) {
      for (const Case& spec : operations(m)) {
        SCOPED_TRACE(testing::Message() << capability << ": " << to_string(spec));
        Request request = request_for(spec);
        expect_within_limits(described(capability), request);
        request.reduction = Reduction::batch_invariant;
        expect_within_limits(described(capability), request);
      }
    }
  }
}

struct StrictCompiler final : test::EchoCompiler {
  explicit StrictCompiler(Hardware hardware) : gpu(std::move(hardware)) {}

  Compiled compile(const Program& program, const Settings& settings) override {
    EXPECT_EQ(test::complaints_about(program, gpu), "") << program.entry;
    return EchoCompiler::compile(program, settings);
  }

  Hardware gpu;
};

class Sm80Kernels : public testing::TestWithParam<int> {};

// Operations take turns between many rows and few, and each GPU starts with another.
TEST_P(Sm80Kernels, EachCompilesCleanly) {
  const Hardware gpu = described(GetParam());
  const auto backend = make_backend(make_offline_driver(gpu), std::make_shared<StrictCompiler>(gpu));
  const bool all_candidates =
      std::getenv("TILEMUL_TEST_ALL_CANDIDATES") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  const std::array sizes{operations(few_rows), operations(many_rows)};
  test::on_threads(static_cast<int>(sizes[0].size()), [&](int operation) {
    for (int turn = 0; turn < (all_candidates ? 2 : 1); ++turn) {
      const Case& spec = sizes.at((GetParam() / 10 + GetParam() + operation + turn) % 2)[operation];
      SCOPED_TRACE(to_string(spec));
      const Request request = request_for(spec);
      std::vector<Candidate> candidates =
          family.rank(family.lower(request, gpu), Search::exhaustive).candidates;
      if (!all_candidates) candidates.resize(1);
      for (const Candidate& each : candidates)
        EXPECT_NO_THROW(static_cast<void>(backend->build(request, each.kernel)));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Targets, Sm80Kernels, testing::Values(80, 86, 89, 90, 100, 110, 120),
                         testing::PrintToStringParamName());

// What the sm120 family adds, on its two targets in turn. TILEMUL_TEST_ALL_CANDIDATES=1 takes every
// operation.
TEST(Sm120Kernels, EachCompilesCleanly) {
  using namespace conformance;  // NOLINT(google-build-using-namespace)
  const bool all_candidates =
      std::getenv("TILEMUL_TEST_ALL_CANDIDATES") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  std::vector<Case> cases = all_candidates ? operations(many_rows) : std::vector<Case>{};
  for (const Format& format : {Format{}, scaled(e4m3, per_row), scaled(e4m3, {1, 32}, e8m0),
                               packed(PackedFormat::mxfp4), packed(PackedFormat::nvfp4)}) {
    cases.push_back(with_formats({.m = many_rows, .n = 4096, .k = 4096}, format, format));
  }
  test::on_threads(static_cast<int>(cases.size()), [&](int index) {
    SCOPED_TRACE(to_string(cases[index]));
    const Hardware gpu = described(120 + index % 2);
    const auto backend = make_backend(make_offline_driver(gpu), std::make_shared<StrictCompiler>(gpu));
    Request request = request_for(cases[index]);
    request.settings.allow = {"sm120_*", "sm80_*"};
    std::vector<Candidate> candidates = backend->rank(request, Search::exhaustive).candidates;
    if (!all_candidates) candidates.resize(1);
    for (const Candidate& each : candidates)
      EXPECT_NO_THROW(static_cast<void>(backend->build(request, each.kernel)));
  });
}

}  // namespace
}  // namespace tilemul::cuda::sm80
