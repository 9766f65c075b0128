// The candidates, and a roofline to order them by. Its rates are nominal, since no GPU has timed these
// kernels.
#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/common/host/panel.hpp"
#include "cuda/common/host/partition.hpp"
#include "cuda/sm100/device/interface.cuh"
#include "cuda/sm100/host/traits.hpp"
#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm100 {
namespace {

// For each SM.
constexpr double multiply_adds_per_cycle = 4096;  // Of 16 bits.
constexpr double shared_bytes_per_cycle = 128;
constexpr double l2_bytes_per_cycle = 64;
constexpr double promoted_sums_per_cycle = 64;
constexpr double cycles_per_stored_sum = 0.05;  // For a plain store, and as much for each activation.

constexpr double load_cycles = 1200;
constexpr double unhidden_share = 0.1;
constexpr double launch_seconds = 3e-6;

constexpr std::array widths{16, 32, 64, 128, 192, 256};
constexpr int least_pair_width = 128;
constexpr int least_split_steps = 4;

// The longer of two things that overlap, though never quite.
double overlapped(double x, double y) { return std::max(x, y) + unhidden_share * std::min(x, y); }

double step_cycles(const Task& task, const KernelConfig& config, const device::sm90::Constants& kernel) {
  const double sums = static_cast<double>(config.tile_m) * config.tile_n;
  const double multiplying = sums * task.bytes_of_k(config.tile_k) / (2 * multiply_adds_per_cycle);
  const int batches = kernel.step_mmas / kernel.batch_mmas;
  const double promoting = kernel.tcgen05.promotes ? sums * batches / promoted_sums_per_cycle : 0;
  const double computing = std::max({multiplying, promoting, kernel.stage_bytes / shared_bytes_per_cycle});
  return overlapped(computing,
                    std::max(kernel.stage_bytes / l2_bytes_per_cycle, load_cycles / (kernel.stages - 1)));
}

// The tile as it is and, where that leaves SMs idle, with K split.
std::vector<KernelConfig> configs_of(const Task& task, int width, bool swapped, int blocks) {
  const KernelConfig config{.schedule = schedule,
                            .tile_m = device::sm100::tensor_memory_lanes * (swapped ? task.b.halves : 1),
                            .tile_n = width,
                            .tile_k = task.k_of_bytes(device::sm90::slab_depth_bytes),
                            .cluster_m = blocks,
                            .swapped = swapped,
                            .splits = task.least_splits};
  std::vector<KernelConfig> configs{config};
  const std::int64_t tiles = std::max<std::int64_t>(tile_count(task, config, task.panel), 1);
  const std::int64_t splits =
      std::min(resident_clusters(task, config) / tiles, task.k / config.tile_k / least_split_steps);
  if (splits > config.splits && task.may_split && !task.grouping)
    configs.emplace_back(config).splits = static_cast<int>(splits);
  return configs;
}

}  // namespace

double estimate_seconds(const Task& task, const KernelConfig& config, const KernelTraits& traits) {
  const device::sm90::Constants& kernel = traits.constants;
  const WorkPartition partition = partition_work(task, config, task.panel);
  const std::int64_t clusters = std::max(partition.clusters, 1);
  const std::int64_t whole_rounds = divide_up(std::int64_t{partition.work.whole_tiles}, clusters);
  const std::int64_t shared_rounds = divide_up(std::int64_t{partition.work.shares}, clusters);
  const auto steps = static_cast<double>(whole_rounds * partition.work.tile_steps +
                                         shared_rounds * partition.work.part_steps);
  const double storing =
      cycles_per_stored_sum * config.tile_m * config.tile_n * (1 + sm90::epilogue_effort(task, kernel));
  // Every tile's store but the last overlaps the next one's mainloop.
  const auto hidden_stores = static_cast<double>(std::max<std::int64_t>(whole_rounds + shared_rounds - 1, 0));
  const double cycles =
      load_cycles + overlapped(steps * step_cycles(task, config, kernel), hidden_stores * storing) + storing;

  const auto panels = static_cast<double>(panel_count(task));
  const double bytes_per_second = task.hardware.memory_bytes_per_second;
  const double around =
      2 * static_cast<double>(repacked_bytes(task, task.panel) + partition.partial_bytes) / bytes_per_second +
      launch_seconds * (config.splits_k() ? 2 : 1) + split_reduction_seconds(task, config);
  return overlapped(panels * cycles / task.hardware.sm_cycles_per_second,
                    problem_bytes(task) / bytes_per_second) +
         panels * around;
}

Ranking rank(const Task& task, Search /*search*/) {
  if (!check_task(task).empty()) return {};
  Ranking ranking;
  for (const int width : widths) {
    for (const bool swapped : {false, true}) {
      for (int blocks = 1; blocks <= (width >= least_pair_width ? 2 : 1); ++blocks) {
        for (const KernelConfig& config : configs_of(task, width, swapped, blocks)) {
          if (const KernelTraits traits = traits_of(task, config); traits.refusal.empty()) {
            ranking.candidates.push_back({name(config), estimate_seconds(task, config, traits)});
          } else {
            ranking.refusals.push_back({name(config), std::string(traits.refusal)});
          }
        }
      }
    }
  }
  std::ranges::stable_sort(ranking.candidates, {}, &Candidate::estimated_seconds);
  return ranking;
}

}  // namespace tilemul::cuda::sm100
