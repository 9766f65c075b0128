// The planner's parts: names, the scheduler's arithmetic, and what is derived from a config.
#include <map>
#include <set>

#include "cuda/common/device/scheduler.cuh"
#include "cuda/common/host/partition.hpp"
#include "cuda/sm90/host/candidates.hpp"
#include "cuda/sm90/host/traits.hpp"
#include "requests.hpp"
#include "support.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using test::h200;
using test::linear_request;

TEST(KernelName, ReadsBackAsWritten) {
  for (const char* text :
       {"sm90_cooperative_16x32x256", "sm90_pingpong_128x208x64_cluster1x2_stages5_swapped",
        "sm90_cooperative_128x256x64_cluster2x1_band4_split3", "sm90_cooperative_64x64x128_streamk"}) {
    EXPECT_EQ(name(parse_kernel_name(text)), text);
  }
  EXPECT_EQ(parse_kernel_name("sm90_pingpong_128x96x32_cluster1x2_swapped_split7"),
            (KernelConfig{.schedule = pingpong,
                          .tile_m = 128,
                          .tile_n = 96,
                          .tile_k = 32,
                          .cluster_n = 2,
                          .swapped = true,
                          .splits = 7}));
}

TEST(KernelName, MalformedIsRefusedWhereItGoesWrong) {
  for (const char* text :
       {"", "sm90", "sm80_cooperative_64x64x64", "sm90_cooperative_64x64", "sm90_cooperative_0x64x64",
        "sm90_cooperative_64x-8x64", "sm90_cooperative_64x64x99999999999",
        "sm90_cooperative_64x64x64_split2_streamk"}) {
    EXPECT_REFUSED(parse_kernel_name(text), invalid_argument, "explain()") << text;
  }
  EXPECT_REFUSED(parse_kernel_name("sm90_cooperative_64x64x64_swaped"), invalid_argument, "at \"_swaped\"");
}

TEST(Divisor, AgreesWithDivision) {
  constexpr device::uint32 largest = (1U << 31) - 1;
  for (const device::uint32 value :
       {1U, 2U, 3U, 7U, 132U, 641U, 65535U, 65537U, (1U << 30) - 1, (1U << 30) + 1, largest}) {
    const device::Divisor divisor(value);
    const device::uint32 last_multiple = largest / value * value;
    for (const device::uint32 x : {0U, 1U, value - 1, value, last_multiple - 1, last_multiple, largest}) {
      EXPECT_EQ(divisor.quotient(x), x / value) << x << " / " << value;
      EXPECT_EQ(divisor.remainder(x), x % value) << x << " % " << value;
    }
  }
}

// Every step of every tile is taken once, and no two work items share a slot.
void expect_exact_cover(const Task& task, const KernelConfig& config) {
  const WorkPartition partition = partition_work(task, config, task.panel);
  std::map<std::array<int, 3>, std::multiset<device::uint32>> steps_of_tile;
  std::set<device::uint32> slots;
  for (int cluster = 0; cluster < partition.clusters; ++cluster) {
    device::Scheduler<true> scheduler(partition.work, partition.work.whole_tiles, cluster,
                                      partition.clusters);
    for (device::Work work{}; scheduler.next(work);) {
      ASSERT_GT(work.steps, 0U);
      const device::Position at =
          device::locate(partition.work, scheduling_of(task, config).tiling, work.tile);
      ASSERT_TRUE(at.row < task.panel[m_axis] && at.column < task.panel[n_axis] && at.outer_batch == 0);
      for (device::uint32 i = 0; i < work.steps; ++i)
        steps_of_tile[{at.inner_batch, at.row, at.column}].insert(work.first_step + i);
      if (!work.partial) continue;
      EXPECT_TRUE(slots.insert(work.slot).second);
      EXPECT_LE((work.slot + 1) * 4 * config.tile_m * config.tile_n * config.cluster_blocks(),
                partition.partial_bytes);
    }
  }
  std::multiset<device::uint32> all_steps;
  for (device::uint32 step = 0; std::int64_t{step} * config.tile_k < task.k; ++step) all_steps.insert(step);
  EXPECT_EQ(std::ssize(steps_of_tile), tile_count(task, config, task.panel));
  for (const auto& [tile, steps] : steps_of_tile) ASSERT_EQ(steps, all_steps);
}

TEST(Scheduler, CoversEachStepOnce) {
  for (const char* suffix :
       {"", "_band3", "_cluster2x1_split2", "_split5", "_split99", "_streamk", "_cluster1x2_band2_streamk"}) {
    for (const auto& [m, n, k] : {std::array{1, 1, 1}, {700, 300, 650}, {130, 1500, 200}}) {
      for (const int sms : {2, 7, 132}) {
        SCOPED_TRACE(testing::Message() << suffix << ' ' << m << 'x' << n << 'x' << k << " on " << sms);
        Request request = linear_request(m, n, k);
        request.settings.max_sms = sms;
        request.problem.batch_axes = 1;
        request.problem.batch_shape[0] = 3;
        expect_exact_cover(family.lower(request, h200()),
                           parse_kernel_name(std::string("sm90_cooperative_64x64x64") + suffix));
      }
    }
  }
}

// Blocks find each other's operands in L2 only if they are at the same place in K.
TEST(Scheduler, StreamKCutsAllTilesAlikeAndEvensOutTheWork) {
  const KernelConfig config = parse_kernel_name("sm90_cooperative_128x128x64_streamk");
  constexpr int steps = 1000;
  for (int tiles = 1; tiles < 120; ++tiles) {
    const Task task =
        family.lower(linear_request(128, std::int64_t{128} * tiles, std::int64_t{64} * steps), h200());
    const WorkPartition partition = partition_work(task, config, task.panel);
    std::map<device::uint32, int> starts;
    device::uint32 longest = 0;
    for (int cluster = 0; cluster < partition.clusters; ++cluster) {
      device::Scheduler<true> scheduler(partition.work, partition.work.whole_tiles, cluster,
                                        partition.clusters);
      device::uint32 own = 0;
      for (device::Work work{}; scheduler.next(work); own += work.steps) ++starts[work.first_step];
      longest = std::max(longest, own);
    }
    for (const auto& [step, count] : starts) EXPECT_EQ(count, tiles) << "at step " << step;
    EXPECT_LE(longest, 1.34 * steps * tiles / 132 + 1) << tiles;
  }
}

TEST(KernelTraits, BringsCByTmaWhereThatCanAddressIt) {
  Request request = linear_request(4096, 4096, 4096);
  request.problem.c = request.problem.out;
  const auto source = [&request](const char* kernel) {
    return traits_of(family.lower(request, h200()), parse_kernel_name(kernel)).constants.source;
  };
  EXPECT_EQ(source("sm90_cooperative_128x256x64").steps, 2);
  const auto pingpong = source("sm90_pingpong_128x160x64");
  EXPECT_TRUE(pingpong.has_ring);
  EXPECT_EQ(pingpong.steps, 0);
  EXPECT_GE(pingpong.stage_subtiles, 2);
  request.problem.c->alignment_bytes = 4;
  EXPECT_EQ(source("sm90_cooperative_128x128x64").subtile_bytes, 0);
  EXPECT_FALSE(source("sm90_pingpong_128x160x64").has_ring);
}

// A request for each list of candidates: dense, promoting, decoding, sparse and grouped.
std::vector<Request> one_of_each_kind(std::int64_t size) {
  std::vector requests(5, linear_request(size, size, size));
  requests[1] = linear_request(size, size, size, DType::float8_e4m3fn);
  Problem& decoding = requests[2].problem;
  decoding.b.dtype = DType::uint8;
  decoding.b_encoding = {
      .storage = Storage::packed, .block = {128, 1}, .scale = Layout{.dtype = DType::bfloat16}};
  Problem& sparse = requests[3].problem;
  sparse.b_encoding = {.storage = Storage::sparse, .positions = sparse.b};
  sparse.b_encoding.positions->dtype = DType::uint8;
  Problem& grouped = requests[4].problem;
  grouped.batch_axes = 1;
  grouped.batch_shape[0] = 8;
  grouped.b.batch_strides[0] = grouped.n * grouped.k;
  grouped.grouping.emplace();
  return requests;
}

void expect_to_fit(const KernelTraits& traits, int least_stages) {
  const auto& kernel = traits.constants;
  EXPECT_LE(traits.shared_bytes, 232448);
  EXPECT_GE(kernel.stages, least_stages);
  EXPECT_GE(kernel.store.buffers, 1);
  // Asking setmaxnreg for more than the block was launched with would hang.
  EXPECT_LE(kernel.producer_registers + kernel.consumers * kernel.consumer_registers,
            65536 / traits.threads / 8 * 8 * (kernel.consumers + 1));
}

TEST(KernelTraits, OfEveryDenseCandidateHaveThreeStages) {
  const Task task = family.lower(linear_request(1000, 1000, 1000), h200());
  for (const CandidateConfig& item : candidates(task)) {
    for (const KernelConfig& config : configs_of(item, task)) {
      SCOPED_TRACE(name(config));
      const KernelTraits traits = traits_of(task, config);
      ASSERT_EQ(traits.refusal, "");
      expect_to_fit(traits, 3);
    }
  }
}

// A candidate may refuse some products of its kind, but one that refuses them all is of no use.
TEST(KernelTraits, OfEveryCandidateFitTheHardware) {
  std::vector<Request> requests = one_of_each_kind(4096);
  std::ranges::copy(one_of_each_kind(1024), std::back_inserter(requests));
  // Decoding 8-bit weights with a scale for each row takes the fewest registers.
  Request by_row = requests[2];
  by_row.problem.b_encoding.block.rows = whole_axis;
  by_row.problem.b_encoding.format = PackedFormat::int8;
  requests.push_back(by_row);
  std::set<const CandidateConfig*> lists;
  std::map<const CandidateConfig*, int> served;
  for (const Request& request : requests) {
    const Task task = family.lower(request, h200());
    lists.insert(candidates(task).data());
    for (const CandidateConfig& item : candidates(task)) {
      served.emplace(&item, 0);
      for (const KernelConfig& config : configs_of(item, task)) {
        SCOPED_TRACE(name(config));
        const KernelTraits traits = traits_of(task, config);
        if (!traits.refusal.empty()) continue;
        ++served[&item];
        expect_to_fit(traits, 2);
      }
    }
  }
  EXPECT_EQ(lists.size(), 5U);
  for (const auto& [item, products] : served) EXPECT_GT(products, 0) << name(item->config);
}

TEST(KernelTraits, SaysWhyItRefuses) {
  Request request = linear_request(4096, 4096, 4096);
  const auto refusal = [&request](const std::string& tail) {
    return traits_of(family.lower(request, h200()), parse_kernel_name("sm90_" + tail)).refusal;
  };
  EXPECT_TRUE(test::mentions(refusal("cooperative_256x256x64"), {"registers"}));
  EXPECT_TRUE(test::mentions(refusal("cooperative_128x256x64_stages5"), {"shared memory"}));
  EXPECT_TRUE(test::mentions(refusal("cooperative_128x256x64_stages1"), {"2 stages"}));
  EXPECT_TRUE(test::mentions(refusal("cooperative_100x64x64"), {"rows"}));
  EXPECT_TRUE(test::mentions(refusal("cooperative_64x64x48"), {"128 bytes"}));
  EXPECT_TRUE(test::mentions(refusal("cooperative_64x24x64_cluster2x1"), {"multicast"}));
  EXPECT_TRUE(test::mentions(refusal("cooperative_64x64x64_split8"), {"60 MiB"}));
  request.reduction = Reduction::batch_invariant;
  EXPECT_TRUE(test::mentions(refusal("cooperative_64x64x64_streamk"), {"batch_invariant"}));
}

TEST(Task, StoresByTmaOnlyInWholeUnits) {
  for (const std::int64_t n : {184, 190, 191}) {
    Request request = linear_request(64, n, 64);
    request.problem.out.row_stride = 192;
    EXPECT_EQ(family.lower(request, h200()).arrays.back().is_aligned, n == 184);
  }
}

}  // namespace
}  // namespace tilemul::cuda::sm90
