// Every listed GPU, and those that are not, gets a kernel within its limits for every operation; and those
// kernels compile for it without a spill. TILEMUL_TEST_WHOLE_MENU=1 compiles every candidate, not only the
// planner's choice.
#include <algorithm>
#include <cstdlib>
#include <future>
#include <set>

#include "complaints.hpp"
#include "cuda/backend.hpp"
#include "cuda/offline_driver.hpp"
#include "cuda/plan/program.hpp"
#include "cuda/plan/sm80/planner.hpp"
#include "product.hpp"
#include "requests.hpp"
#include "support.hpp"

namespace tilemul::cuda {
namespace {

constexpr std::array operations{"linear",    "a_transposed+b_transposed+gelu",
                                "tf32",      "float32",
                                "float64",   "int8",
                                "fp8+rows",  "fp8+blocks+swiglu",
                                "int4",      "mxfp4+experts=8",
                                "sparse",    "sparse+fp8+rows",
                                "experts=8", "gradient=8"};

Hardware described(int compute_capability) {
  Hardware gpu = test::h200();
  gpu.compute_capability = compute_capability;
  gpu.shared_bytes_per_block = gpu.architecture().shared_bytes_per_block;
  return gpu;
}

Request request_for(const std::string& operation, int m) {
  constexpr int side = 4096;
  if (operation == "float64") return test::linear_request(m, side, side, DType::float64);
  if (operation != "tf32" && operation != "float32")
    return {.problem = tools::Product{m, side, side, operation}.describe_at({}).problem};
  Request request = test::linear_request(m, side, side, DType::float32);
  request.tf32 = operation == "tf32";
  return request;
}

Ranking rank_on(const Hardware& gpu, const Request& request, Search search = Search::quick) {
  return make_backend(make_offline_driver(gpu), make_nvrtc_compiler())->rank(request, search);
}

void expect_within_limits(const Hardware& gpu, const Request& request) {
  const Ranking ranking = rank_on(gpu, request);
  ASSERT_FALSE(ranking.candidates.empty());
  const KernelConfig config = parse_kernel_name(ranking.candidates.front().kernel);
  const Blueprint blueprint = derive(make_task(request, gpu), config);
  ASSERT_EQ(config.schedule, Schedule::portable);
  EXPECT_GT(blueprint.shared_bytes, 0);
  EXPECT_LE((blueprint.shared_bytes + 1024) * config.blocks_per_sm, gpu.shared_bytes_per_block + 1024);
  if (request.reduction == Reduction::batch_invariant && request.problem.a.dtype != DType::int8) {
    EXPECT_TRUE(config.join_parts() == 1 && !config.splits_k());
  }
}

TEST(PortableFamily, ServesEveryOperationOnEveryGpu) {
  for (const int capability : {80, 86, 87, 88, 89, 100, 101, 103, 110, 120, 121, 130}) {
    for (const char* operation : operations) {
      for (const auto& [m, reduction] : {std::pair{8, Reduction::deterministic},
                                         {8, Reduction::batch_invariant},
                                         {4096, Reduction::deterministic}}) {
        SCOPED_TRACE(testing::Message() << capability << ' ' << operation << ' ' << m);
        Request request = request_for(operation, m);
        request.reduction = reduction;
        expect_within_limits(described(capability), request);
      }
    }
  }
}

TEST(PortableFamily, ServesHopperOnlyWhereNothingElseMay) {
  const auto portable_candidates = [](const Request& request) {
    return std::ranges::count_if(rank_on(test::h200(), request, Search::exhaustive).candidates,
                                 [](const Candidate& each) { return each.kernel.starts_with("sm80_"); });
  };
  Request request = request_for("linear", 64);
  EXPECT_EQ(portable_candidates(request), 0);
  request.settings.allow = {"sm80_*"};
  EXPECT_GT(portable_candidates(request), 0);
  EXPECT_GT(portable_candidates(request_for("float32", 64)), 0);
  EXPECT_GT(portable_candidates(request_for("float64", 64)), 0);
}

TEST(PortableFamily, NeedsFewKernelsForALayer) {
  for (const int capability : {80, 89}) {
    std::set<std::string> entries;
    for (int m = 1; m <= 8192; m += 1 + m / 8) {
      const Task task = make_task(test::linear_request(m, 4096, 4096), described(capability));
      const KernelConfig config = parse_kernel_name(sm80::rank(task).candidates.front().kernel);
      entries.insert(multiply_program(config, derive(task, config)).entry);
    }
    EXPECT_LE(entries.size(), 14U) << capability;
  }
}

TEST(PortableFamily, RefusesWhatItCannotBuild) {
  const Task task = make_task(request_for("linear", 64), described(86));
  for (const auto& [kernel, reason] : {std::pair{"sm80_96x64x64", "powers of two"},
                                       {"sm80_64x64x32", "depth"},
                                       {"sm80_64x64x64_join1x2", "each warp"},
                                       {"sm80_64x64x64_cluster2x1", "no clusters"},
                                       {"sm80_64x64x64_stages2", "3 stages"},
                                       {"sm80_256x256x64", "registers"},
                                       {"sm80_128x256x64", "shared memory"},
                                       {"sm90_cooperative_64x64x64", "Hopper"}}) {
    EXPECT_TRUE(test::mentions(std::string(derive(task, parse_kernel_name(kernel)).refusal), {reason}))
        << kernel;
  }
}

TEST(Architecture, OfAnUnlistedGpuIsPortable) {
  EXPECT_EQ(find_architecture(75), nullptr);
  EXPECT_EQ(find_architecture(101)->tensor_cores, find_architecture(110)->tensor_cores);
  EXPECT_NE(find_architecture(120)->tensor_cores, find_architecture(110)->tensor_cores);
  EXPECT_EQ(find_architecture(130)->target, "compute_90");
}

// NVRTC 13 no longer knows sm_101, and NVRTC 12 does not yet know sm_110.
TEST(Architecture, ThatNvrtcDoesNotKnowCompilesToPtx) {
  int as_ptx = 0;
  for (const int capability : {101, 110, 130}) {
    Program program = index_groups_program(16);
    program.target = find_architecture(capability)->target;
    as_ptx +=
        make_nvrtc_compiler()->compile(program, {}).image.find(".target sm_90") != std::string::npos ? 1 : 0;
  }
  EXPECT_GE(as_ptx, 2);
}

class PortableKernels : public testing::TestWithParam<int> {};

// Operations take turns between many rows and few, and each GPU starts with another.
TEST_P(PortableKernels, EachCompilesCleanly) {
  const Hardware gpu = described(GetParam());
  const bool whole_menu = std::getenv("TILEMUL_TEST_WHOLE_MENU") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::future<void>> jobs;
  jobs.reserve(operations.size());
  int turn = GetParam() / 10 + GetParam() % 2;
  for (const char* operation : operations) {
    jobs.push_back(std::async(std::launch::async, [&, operation, m = ++turn % 2 == 0 ? 4096 : 8] {
      const Task task = make_task(request_for(operation, m), gpu);
      for (const Candidate& candidate : sm80::rank(task).candidates) {
        const KernelConfig config = parse_kernel_name(candidate.kernel);
        EXPECT_EQ(test::complaints_about(multiply_program(config, derive(task, config)), gpu), "")
            << operation << ' ' << candidate.kernel;
        if (!whole_menu) break;
      }
    }));
  }
  for (std::future<void>& job : jobs) job.get();
}

INSTANTIATE_TEST_SUITE_P(Targets, PortableKernels, testing::Values(80, 86, 89, 90, 100, 110, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tilemul::cuda
