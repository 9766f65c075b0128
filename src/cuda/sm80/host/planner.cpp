// The cost model counts the cycles of the busiest SM, and the bytes from memory. It serves many GPUs, so the
// rates of arithmetic and memory are each one's nominal ones. The other constants are fitted to an H200.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/common/host/panel.hpp"
#include "cuda/common/host/partition.hpp"
#include "cuda/sm80/host/traits.hpp"

namespace tilemul::cuda::sm80 {
namespace {

using device::sm80::Constants;
using device::sm80::Method;

constexpr double cycles_per_second = 1.7e9;
constexpr double issue_rate = 1280;  // Multiply-adds of 16 bits that an SM's warps can issue in a cycle.
constexpr double shared_bytes_per_cycle = 128;
constexpr double l2_bytes_per_cycle = 64;  // Into each SM.
constexpr double weights_decoded_per_cycle = 35.2;
constexpr double load_cycles = 1510;
constexpr double scale_load_cycles = 650;
constexpr double barrier_cycles = 14;
constexpr double first_load_cycles = 1160;
constexpr double cycles_per_stored_sum = 0.092;
constexpr double unhidden_share = 0.082;
constexpr double launch_seconds = 2.7e-6;
constexpr double finish_seconds = 3e-6;

// What may be done about tiles that leave SMs idle.
enum class Remedy : std::uint8_t { none, split, stream_k };

struct Tile {
  int tile_m;
  int tile_n;
  int depth_bytes;  // Of the right operand, at most: a GPU with less shared memory gets less.
  int k_slices = 1;
  Remedy remedy = Remedy::none;
};

constexpr auto tiles = std::to_array<Tile>({{256, 128, 128, 1, Remedy::stream_k},
                                            {128, 256, 128},
                                            {128, 192, 128},
                                            {128, 128, 128, 1, Remedy::stream_k},
                                            {128, 128, 256, 2},
                                            {128, 64, 128},
                                            {128, 64, 256, 2},
                                            {64, 64, 128, 1, Remedy::split},
                                            {128, 32, 256},
                                            {64, 32, 256, 1, Remedy::split},
                                            {64, 16, 256, 1, Remedy::split},
                                            {64, 8, 256, 1, Remedy::split},
                                            {32, 32, 128, 1, Remedy::split},
                                            {32, 32, 512, 4},
                                            {32, 16, 512, 4},
                                            {32, 8, 512, 4, Remedy::split},
                                            {16, 16, 512, 4},
                                            {16, 8, 512, 4},
                                            {16, 16, 1024, 8},
                                            {16, 8, 1024, 8}});

// Of 16-bit operands. A GeForce board has half its architecture's when it sums in float32, unless by blocks.
double tensor_rate(const Hardware& gpu, const Constants& kernel) {
  const bool is_halved = kernel.right_input != DType::int8 && kernel.method != Method::block_scaled &&
                         gpu.model.find("GeForce") != std::string::npos;
  return gpu.architecture().half_precision_rate * (is_halved ? 0.5 : 1.0);
}

double multiply_adds_per_cycle(const Architecture& architecture, const Constants& kernel,
                               double half_precision_rate) {
  if (kernel.method == Method::float32) return architecture.float32_rate;
  if (kernel.method == Method::float64) return architecture.float64_rate;
  const int bits = kernel.method == Method::widened ? 16 : bits_in(kernel.right_input);
  return half_precision_rate * 16.0 / bits * (kernel.method == Method::sparse ? 2 : 1);
}

// The longest of several things that overlap, though never quite.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time;
  return (1 - unhidden_share) * std::max(times) + unhidden_share * sum;
}

// What one block's step takes of its SM, when `blocks` share it.
double step_cycles(const Task& task, const Constants& kernel, int blocks) {
  const double depth = kernel.scheduling.tile_k;
  const double left_bytes = kernel.tile_m() * kernel.left.step_bytes;
  const double right_bytes = kernel.tile_n() * kernel.right.step_bytes;
  const auto multiplying = [&](double rate) {
    return kernel.tile_m() * kernel.tile_n() * depth /
           multiply_adds_per_cycle(task.hardware.architecture(), kernel, rate);
  };
  const double decoding = kernel.method == Method::decoded
                              ? kernel.column_warps * kernel.tile_m() * depth / weights_decoded_per_cycle
                              : 0;
  const double reading = (left_bytes * (kernel.column_warps + 1) + right_bytes * (kernel.row_warps + 1)) /
                         shared_bytes_per_cycle;
  // A warp scheduler needs two warps to hide their latencies.
  const double starvation =
      std::sqrt(std::max(2.0 * device::warpgroup_threads / (kernel.threads() * blocks), 1.0));
  // Scales are loaded only one step ahead.
  const bool has_scales = kernel.left_scales.slots + kernel.right_scales.slots > 0;
  const double waiting = std::max(load_cycles / (kernel.stages - 1), has_scales ? scale_load_cycles : 0);
  // Slower tensor cores hide those latencies themselves.
  const double computing =
      std::max(starvation * overlapped({multiplying(issue_rate), decoding, reading}),
               overlapped({multiplying(tensor_rate(task.hardware, kernel)), decoding, reading}));
  return overlapped({computing, (left_bytes + right_bytes) / l2_bytes_per_cycle, waiting / blocks}) +
         barrier_cycles;
}

// For L2 to give every tile of a panel its operands.
double l2_seconds(const Task& task, const KernelConfig& config, const Constants& kernel,
                  std::int64_t tile_steps) {
  const double rate = cycles_per_second * task.hardware.architecture().l2_rate * task.hardware.sm_count;
  const auto steps = static_cast<double>(tile_count(task, config, task.panel) * tile_steps);
  return rate > 0 ? steps * kernel.stage_bytes / rate : 0;
}

struct Choice {
  KernelConfig config;
  KernelTraits traits;
};

// The deepest stages that fit, and with them the most blocks on an SM.
Choice fit(const Task& task, const Tile& tile, bool swapped, std::string_view schedule, Features features) {
  // Codes take a fraction of the room, and memory likes long lines.
  const bool decodes = (task.a.is_decoded() || task.b.is_decoded()) && tile.tile_n <= 16;
  Choice choice{.config = {.schedule = schedule,
                           .tile_m = tile.tile_m,
                           .tile_n = tile.tile_n,
                           .swapped = swapped,
                           .k_slices = tile.k_slices,
                           .splits = task.least_splits},
                .traits = {}};
  for (int bytes = std::min(tile.depth_bytes * (decodes ? 2 : 1), 1024);
       bytes >= least_depth_bytes(task, choice.config); bytes /= 2) {
    choice.config.tile_k = task.k_of_bytes(bytes);
    for (int blocks = task.limits_sms() ? 1 : 4; blocks >= 1; --blocks) {
      choice.config.blocks_per_sm = blocks;
      choice.traits = traits_of(task, choice.config, features);
      if (choice.traits.refusal.empty()) return choice;
    }
  }
  return choice;
}

// The config as it was, where there is no call for the remedy.
KernelConfig remedied(KernelConfig config, Remedy remedy, const Task& task) {
  const std::int64_t resident = resident_clusters(task, config);
  const std::int64_t count = tile_count(task, config, task.panel);
  const std::int64_t most_splits = task.k / config.tile_k / 4;
  if (remedy == Remedy::stream_k) {
    // Stream-K has costs of its own, which a short wait does not repay.
    const std::int64_t places = round_up(count, resident);
    config.stream_k = config.splits == 1 && most_splits > 1 && 10 * (places - count) > places;
  } else if (remedy == Remedy::split) {
    config.splits = std::max(config.splits, static_cast<int>(std::min(resident / count, most_splits)));
  }
  return config;
}

}  // namespace

double estimate_seconds(const Task& task, const KernelConfig& config, const KernelTraits& traits) {
  const Constants& kernel = traits.constants;
  const WorkPartition partition = partition_work(task, config, task.panel);
  const std::int64_t items = std::int64_t{partition.work.whole_tiles} + partition.work.shares;
  const std::int64_t rounds = std::max<std::int64_t>(divide_up(items, task.sms), 1);
  const auto blocks = static_cast<int>(std::min<std::int64_t>(rounds, config.blocks_per_sm));
  // Where blocks take several tiles each, those that take one more than the rest may well share an SM.
  const std::int64_t whole_tiles = partition.work.whole_tiles;
  const std::int64_t whole_rounds = round_up(divide_up(whole_tiles, task.sms), blocks);
  const std::int64_t shared_steps =
      divide_up(std::int64_t{partition.work.shares}, task.sms) * partition.work.part_steps;
  const auto steps = static_cast<double>(whole_rounds * partition.work.tile_steps + shared_steps);
  const double between_tiles =
      first_load_cycles / blocks + cycles_per_stored_sum * config.tile_m * config.tile_n * config.k_slices;
  const double working =
      (steps * step_cycles(task, kernel, blocks) + static_cast<double>(rounds) * between_tiles) /
      cycles_per_second;

  const auto panels = static_cast<double>(panel_count(task));
  const double bytes_per_second = task.hardware.memory_bytes_per_second;
  const double around =
      static_cast<double>(2 * repacked_bytes(task, task.panel) + 2 * partition.partial_bytes) /
          bytes_per_second +
      launch_seconds + (config.splits_k() ? finish_seconds : 0) + split_reduction_seconds(task, config);
  const double loading = std::max(problem_bytes(task) / bytes_per_second,
                                  panels * l2_seconds(task, config, kernel, partition.work.tile_steps));
  return overlapped({panels * working, loading}) + panels * around;
}

Ranking rank_tiles(const Task& task, std::string_view schedule, Features features) {
  Ranking ranking;
  const auto offer = [&](const KernelConfig& config, const KernelTraits& traits) {
    if (traits.refusal.empty()) {
      ranking.candidates.push_back({name(config), estimate_seconds(task, config, traits)});
    } else {
      ranking.refusals.push_back({name(config), std::string(traits.refusal)});
    }
  };
  for (const Tile& tile : tiles) {
    for (const bool swapped : {false, true}) {
      const auto [config, traits] = fit(task, tile, swapped, schedule, features);
      offer(config, traits);
      if (!traits.refusal.empty()) continue;
      const KernelConfig other = remedied(config, tile.remedy, task);
      if (other != config) offer(other, traits_of(task, other, features));
    }
  }
  std::ranges::stable_sort(ranking.candidates, {}, &Candidate::estimated_seconds);
  return ranking;
}

}  // namespace tilemul::cuda::sm80
