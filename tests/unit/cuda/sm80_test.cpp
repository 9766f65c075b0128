// When the sm80 family is chosen, and what it refuses.
#include <algorithm>
#include <set>

#include "cuda/backend.hpp"
#include "cuda/common/host/program.hpp"
#include "cuda/driver/offline_driver.hpp"
#include "cuda/sm80/host/traits.hpp"
#include "requests.hpp"
#include "support.hpp"

namespace tilemul::cuda::sm80 {
namespace {

using test::described;
using test::linear_request;

Ranking rank_on(const Hardware& gpu, const Request& request, Search search) {
  return make_backend(make_offline_driver(gpu), make_nvrtc_compiler())->rank(request, search);
}

TEST(Sm80Family, ServesHopperOnlyWhereNothingElseMay) {
  const auto sm80_candidates = [](const Request& request) {
    return std::ranges::count_if(rank_on(test::h200(), request, Search::exhaustive).candidates,
                                 [](const Candidate& each) { return each.kernel.starts_with("sm80_"); });
  };
  Request request = linear_request(64, 4096, 4096);
  EXPECT_EQ(sm80_candidates(request), 0);
  request.settings.allow = {"sm80_*"};
  EXPECT_GT(sm80_candidates(request), 0);
  request = linear_request(64, 4096, 4096, DType::float32);
  request.tf32 = false;
  EXPECT_GT(sm80_candidates(request), 0);
  EXPECT_GT(sm80_candidates(linear_request(64, 4096, 4096, DType::float64)), 0);
}

TEST(Sm80Family, NeedsFewKernelsForALayer) {
  for (const int capability : {80, 89}) {
    std::set<std::string> entries;
    for (int m = 1; m <= 8192; m += 1 + m / 8) {
      const Task task = family.lower(linear_request(m, 4096, 4096), described(capability));
      const KernelConfig config =
          parse_kernel_name(family.rank(task, Search::exhaustive).candidates.front().kernel);
      entries.insert(entry_name(config));
    }
    EXPECT_LE(entries.size(), 14U) << capability;
  }
}

// Smaller tiles would wait for L2.
TEST(Sm80Family, TakesALargeTileForALargeProductOnEveryBoard) {
  for (const auto& [board, gpu] : known_gpus()) {
    const Task task = family.lower(linear_request(8192, 8192, 8192), gpu);
    const KernelConfig config =
        parse_kernel_name(family.rank(task, Search::exhaustive).candidates.front().kernel);
    const bool has_half_the_rate = gpu.model.find("GeForce") != std::string::npos;
    EXPECT_GE(config.tile_m * config.tile_n, (has_half_the_rate ? 128 : 256) * 128) << board;
  }
}

TEST(Sm80Family, PricesGeForceAtHalfTheRateButForIntegers) {
  const auto slowdown = [](DType dtype) {
    const auto seconds = [dtype](const char* model) {
      Hardware gpu = described(89);
      gpu.model = model;
      const Task task = family.lower(linear_request(8192, 8192, 8192, dtype), gpu);
      return family.rank(task, Search::exhaustive).candidates.front().estimated_seconds;
    };
    return seconds("NVIDIA GeForce RTX 4090") / seconds("NVIDIA L40S");
  };
  EXPECT_GT(slowdown(DType::bfloat16), 1.5);
  EXPECT_EQ(slowdown(DType::int8), 1);
}

TEST(Sm80Family, RefusesWhatItCannotBuild) {
  const Task task = family.lower(linear_request(64, 4096, 4096), described(86));
  for (const auto& [kernel, reason] : {std::pair{"sm80_96x64x64", "powers of two"},
                                       {"sm80_64x96x64", "powers of two"},
                                       {"sm80_64x64x16", "depth"},
                                       {"sm80_64x64x64_join1x2", "each warp"},
                                       {"sm80_64x64x64_cluster2x1", "no clusters"},
                                       {"sm80_64x64x64_stages1", "2 stages"},
                                       {"sm80_256x256x64", "registers"},
                                       {"sm80_128x256x64", "shared memory"}}) {
    EXPECT_TRUE(test::mentions(std::string(traits_of(task, parse_kernel_name(kernel)).refusal), {reason}))
        << kernel;
  }
}

TEST(Architecture, RefusesAFamilyThatItsRowDoesNotList) {
  const auto backend = make_backend(make_offline_driver(described(86)), make_nvrtc_compiler());
  EXPECT_REFUSED(backend->find(linear_request(64, 4096, 4096), "sm90_cooperative_64x64x64"), unsupported,
                 "Hopper");
}

// ptxas would spill it.
TEST(Sm80Family, RefusesItsLargestFloat32WarpsSlicedK) {
  Request request = linear_request(4096, 4096, 4096, DType::float32);
  request.tf32 = false;
  const Task task = family.lower(request, described(90));
  EXPECT_EQ(traits_of(task, parse_kernel_name("sm80_128x128x32")).refusal, "");
  EXPECT_NE(traits_of(task, parse_kernel_name("sm80_128x64x64_join1x2")).refusal, "");
}

TEST(Sm80Family, Has192ColumnsOnlyOfAnOperandThatRunsAlongK) {
  Request request = linear_request(4096, 4096, 4096);
  const KernelConfig config = parse_kernel_name("sm80_128x192x64");
  EXPECT_EQ(traits_of(family.lower(request, described(80)), config).refusal, "");
  std::swap(request.problem.b.row_stride, request.problem.b.column_stride);
  EXPECT_TRUE(test::mentions(std::string(traits_of(family.lower(request, described(80)), config).refusal),
                             {"along K"}));
}

TEST(Architecture, OfAnUnlistedGpuGetsPtx) {
  EXPECT_EQ(find_architecture(75), nullptr);
  EXPECT_EQ(find_architecture(101)->tensor_cores, find_architecture(110)->tensor_cores);
  EXPECT_NE(find_architecture(120)->tensor_cores, find_architecture(110)->tensor_cores);
  EXPECT_EQ(find_architecture(130)->target, "compute_90");
  EXPECT_EQ(find_architecture(107)->target, "compute_90");
  EXPECT_EQ(find_architecture(107)->tensor_cores, TensorCores::tensor_memory);
  EXPECT_EQ(find_architecture(122)->tensor_cores, TensorCores::mma_sync);
}

TEST(Architecture, SuppliesTheBandwidthThatADriverLacks) {
  EXPECT_EQ(memory_bytes_per_second(90, 132, 4.8e12), 4.8e12);
  EXPECT_NEAR(memory_bytes_per_second(110, 20, 0), 273e9, 20e9);
  EXPECT_NEAR(memory_bytes_per_second(87, 16, 83e9), 204.8e9, 1e9);
  EXPECT_GT(memory_bytes_per_second(130, 20, 0), 0);
}

// NVRTC 13 no longer knows sm_101, and NVRTC 12 does not yet know sm_110.
TEST(Architecture, ThatNvrtcDoesNotKnowCompilesToPtx) {
  int as_ptx = 0;
  for (const int capability : {101, 110, 130}) {
    Program program = index_groups_program({.count = 1, .bytes = {16}});
    program.target = find_architecture(capability)->target;
    as_ptx +=
        make_nvrtc_compiler()->compile(program, {}).image.find(".target sm_90") != std::string::npos ? 1 : 0;
  }
  EXPECT_GE(as_ptx, 2);
}

}  // namespace
}  // namespace tilemul::cuda::sm80
