// The cost model counts the cycles of the busiest SM, and the bytes from memory. It serves many GPUs, so it
// is made of their nominal rates and is fitted to none.
#include "cuda/plan/sm80/planner.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/plan/panel.hpp"
#include "cuda/plan/sm80/blueprint.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda::sm80 {
namespace {

using device::sm80::Constants;
using device::sm80::Method;

constexpr double cycles_per_second = 1.7e9;
constexpr double shared_bytes_per_cycle = 128;
constexpr double l2_bytes_per_cycle = 28;  // Into each SM, when all of them ask.
constexpr double memory_latency_cycles = 1200;
constexpr double launch_seconds = 2e-6;

struct Tile {
  int rows;
  int columns;
  int depth_bytes;  // Of the right operand, at most: a GPU with less shared memory gets less.
  int depth_warps = 1;
  bool may_split = false;
};

constexpr std::array<Tile, 15> tiles{{{128, 256, 128},
                                      {256, 128, 128},
                                      {128, 128, 128},
                                      {128, 64, 128},
                                      {64, 64, 128, 1, true},
                                      {128, 32, 256},
                                      {64, 32, 256, 1, true},
                                      {64, 16, 256, 1, true},
                                      {64, 8, 256, 1, true},
                                      {32, 32, 128, 1, true},
                                      {32, 32, 512, 4},
                                      {32, 16, 512, 4},
                                      {32, 8, 512, 4},
                                      {16, 16, 512, 4},
                                      {16, 8, 512, 4}}};

double multiply_adds_per_cycle(const Architecture& architecture, const Constants& kernel) {
  if (kernel.method == Method::float32) return architecture.float32_rate;
  if (kernel.method == Method::float64) return architecture.float64_rate;
  const int bytes = kernel.method == Method::widened ? 2 : device::size_of(kernel.right_input);
  return architecture.half_precision_rate * 2.0 / bytes * (kernel.method == Method::sparse ? 2 : 1);
}

// The longest of several things that overlap, though never quite.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time;
  return 0.85 * std::max(times) + 0.15 * sum;
}

// What one block's step takes of its SM, when `blocks` share it.
double step_cycles(const Task& task, const Constants& kernel, int blocks) {
  const double depth = kernel.dealing.step_depth;
  const double left_bytes = kernel.rows() * kernel.left.step_bytes;
  const double right_bytes = kernel.columns() * kernel.right.step_bytes;
  const double multiplying = kernel.rows() * kernel.columns() * depth /
                             multiply_adds_per_cycle(task.hardware.architecture(), kernel);
  const double decoding =
      kernel.method == Method::decoded ? kernel.column_warps * kernel.rows() * depth / 40 : 0;
  const double reading = (left_bytes * (kernel.column_warps + 1) + right_bytes * (kernel.row_warps + 1)) /
                         shared_bytes_per_cycle;
  // A scheduler needs two warps to hide their latencies.
  const double starvation =
      std::sqrt(std::max(2.0 * device::warpgroup_threads / (kernel.threads() * blocks), 1.0));
  const int steps_ahead = kernel.left_scales.slots + kernel.right_scales.slots > 0 ? 1 : kernel.stages - 1;
  return overlapped({starvation * overlapped({multiplying, decoding, reading}),
                     (left_bytes + right_bytes) / l2_bytes_per_cycle,
                     memory_latency_cycles / (steps_ahead * blocks)});
}

struct Choice {
  KernelConfig config;
  Blueprint blueprint;
};

// The deepest stages that fit, and with them the most blocks on an SM.
Choice fit(const Task& task, const Tile& tile, bool swapped) {
  // Codes take a fraction of the room, and memory likes long lines.
  const bool decodes = (task.a.is_decoded() || task.b.is_decoded()) && tile.columns <= 16;
  Choice choice{.config = {.schedule = Schedule::portable,
                           .rows = tile.rows,
                           .columns = tile.columns,
                           .swapped = swapped,
                           .join_consumers = tile.depth_warps,
                           .splits = task.least_splits},
                .blueprint = {}};
  for (int bytes = tile.depth_bytes * (decodes ? 2 : 1);
       bytes >= device::widest_swizzle_bytes * tile.depth_warps; bytes /= 2) {
    choice.config.depth = bytes / task.input_bytes();
    for (int blocks = task.limits_sms() ? 1 : 4; blocks >= 1; --blocks) {
      choice.config.blocks_per_sm = blocks;
      choice.blueprint = sm80::derive(task, choice.config);
      if (choice.blueprint.refusal.empty()) return choice;
    }
  }
  return choice;
}

}  // namespace

double estimate_seconds(const Task& task, const KernelConfig& config, const Blueprint& blueprint) {
  const Constants& kernel = *blueprint.portable;
  const Deal dealt = deal(task, config, task.panel);
  const std::int64_t items = std::int64_t{dealt.work.whole_tiles} + dealt.work.shares;
  const std::int64_t rounds = std::max<std::int64_t>(divide_up(items, task.sms), 1);
  const auto blocks = static_cast<int>(std::min<std::int64_t>(rounds, config.blocks_per_sm));
  const double steps = config.splits > 1 ? dealt.work.share_steps.value() : dealt.work.tile_steps;
  const double between_tiles =
      2 * memory_latency_cycles / blocks + 0.15 * config.rows * config.columns * config.join_consumers;
  const double working = static_cast<double>(rounds) *
                         (steps * step_cycles(task, kernel, blocks) + between_tiles) / cycles_per_second;

  double panels = 1;
  for (std::size_t axis = 0; axis < task.panel.size(); ++axis)
    panels *= static_cast<double>(divide_up(task.extents[axis], task.panel[axis]));
  const double bytes_per_second = task.hardware.memory_bytes_per_second;
  const double around =
      static_cast<double>(2 * repacked_bytes(task, task.panel) + 2 * dealt.partial_bytes) / bytes_per_second +
      launch_seconds * (config.splits_k() ? 2 : 1);
  return overlapped({panels * working, problem_bytes(task) / bytes_per_second}) + panels * around;
}

Ranking rank(const Task& task) {
  Ranking ranking;
  const auto offer = [&](const KernelConfig& config, const Blueprint& blueprint) {
    if (blueprint.refusal.empty()) {
      ranking.candidates.push_back({name(config), estimate_seconds(task, config, blueprint)});
    } else {
      ranking.refusals.push_back({name(config), std::string(blueprint.refusal)});
    }
  };
  for (const Tile& tile : tiles) {
    for (const bool swapped : {false, true}) {
      auto [config, blueprint] = fit(task, tile, swapped);
      offer(config, blueprint);
      if (!tile.may_split || !blueprint.refusal.empty()) continue;
      const std::int64_t splits = std::min(
          resident_clusters(task, config) / tile_count(task, config, task.panel), task.k / config.depth / 4);
      if (splits <= config.splits) continue;
      config.splits = static_cast<int>(splits);
      offer(config, sm80::derive(task, config));
    }
  }
  std::ranges::stable_sort(ranking.candidates, {}, &Candidate::estimated_seconds);
  return ranking;
}

}  // namespace tilemul::cuda::sm80
