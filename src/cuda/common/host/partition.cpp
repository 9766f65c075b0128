// Fills in the WorkPlan that common/device/scheduler.cuh follows.
#include "cuda/common/host/partition.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/common/host/panel.hpp"

namespace tilemul::cuda {
namespace {

using device::Divisor;
using device::uint32;

struct Grid {
  std::int64_t rows;
  std::int64_t columns;
};

Grid cluster_tile(const Task& task, const KernelConfig& config) {
  const device::Tiling tiling = scheduling_of(task, config).tiling;
  return {.rows = std::int64_t{tiling.tile_m} * tiling.cluster_m,
          .columns = std::int64_t{tiling.tile_n} * tiling.cluster_n};
}

bool has_ragged_rows(const Task& task, const KernelConfig& config) {
  return task.is_ragged(config.swapped ? n_axis : m_axis);
}

std::int64_t strip_length(const Task& task, const KernelConfig& config) {
  const Grid tile = cluster_tile(task, config);
  return has_ragged_rows(task, config) ? tile.rows : tile.columns;
}

// Of one batch, or of a typical group.
Grid tile_grid(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const Grid tile = cluster_tile(task, config);
  Grid grid{.rows = divide_up(panel[config.swapped ? n_axis : m_axis], tile.rows),
            .columns = divide_up(panel[config.swapped ? m_axis : n_axis], tile.columns)};
  if (task.has_strips())
    (has_ragged_rows(task, config) ? grid.rows : grid.columns) =
        std::max(std::lround(likely_strips(task, strip_length(task, config))), 1L);
  return grid;
}

std::int64_t strip_tiles(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const Grid grid = tile_grid(task, config, panel);
  return has_ragged_rows(task, config) ? grid.columns : grid.rows;
}

std::int64_t most_strips(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const std::int64_t length = panel[task.ragged_axis()];
  const std::int64_t groups = panel[inner_batch_axis];
  if (task.grouping == Grouping::Form::masked) return groups * divide_up(length, strip_length(task, config));
  return std::min(length / strip_length(task, config) + groups, length);
}

std::int64_t slot_bytes(const Task& task, const KernelConfig& config) {
  return std::int64_t{device::size_of(task.epilogue.sum)} * config.tile_m * config.tile_n *
         config.multicast_blocks();
}

// How many tiles along the rows, or the columns, a wave covers if it is square. It then reads least.
double square_tiles(const Task& task, const KernelConfig& config, bool of_rows) {
  const double aspect =
      static_cast<double>(config.tile_m * config.cluster_m) / (config.tile_n * config.cluster_n);
  return std::sqrt(resident_clusters(task, config) * (of_rows ? 1 / aspect : aspect));
}

uint32 raster_width_of(const Task& task, const KernelConfig& config, bool of_rows) {
  return static_cast<uint32>(config.raster_group > 0 ? config.raster_group
                                                     : std::ceil(1.25 * square_tiles(task, config, of_rows)));
}

// Raster groups cut across the shorter side, whose operand is the one that can stay in L2 while the other
// streams past, and they come out equally wide.
device::TileOrder order_of(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const Grid grid = tile_grid(task, config, panel);
  const std::int64_t height = std::int64_t{config.tile_m} * config.cluster_m;
  const std::int64_t width = std::int64_t{config.tile_n} * config.cluster_n;
  const bool of_rows = grid.rows * height <= grid.columns * width;
  const auto across = static_cast<uint32>(of_rows ? grid.rows : grid.columns);
  const auto along = static_cast<uint32>(of_rows ? grid.columns : grid.rows);
  const auto raster_groups =
      static_cast<uint32>(std::max(std::lround(across / square_tiles(task, config, of_rows)), 1L));
  const uint32 raster_width = config.raster_group > 0
                                  ? std::min(static_cast<uint32>(config.raster_group), across)
                                  : divide_up(across, raster_groups);
  const uint32 last_raster_group = (across - 1) / raster_width;
  return {.rasters_rows = of_rows,
          .raster_length = along,
          .last_raster_group = last_raster_group,
          .raster_width = Divisor(raster_width),
          .last_raster_width = Divisor(across - last_raster_group * raster_width),
          .raster_tiles = Divisor(raster_width * along),
          .batch_tiles = Divisor(across * along),
          .inner_batches = Divisor(static_cast<uint32>(panel[inner_batch_axis]))};
}

// The tiles that are cut along K, and where.
struct Split {
  uint32 tiles = 0;
  uint32 part_steps = 1;
  uint32 tail_shares = 0;
};

// Each tile of the last wave gets as many clusters as can be had for all. The clusters that are left over
// share out the tails, whose length lets everyone finish together.
Split stream_k_split(const Task& task, const KernelConfig& config, uint32 tiles, uint32 steps) {
  const auto resident = static_cast<uint32>(resident_clusters(task, config));
  const uint32 last_wave = tiles % resident;
  if (last_wave == 0) return {};
  const uint32 long_parts = resident / last_wave;
  const uint32 spare_clusters = resident % last_wave;
  if (spare_clusters == 0) return {.tiles = last_wave, .part_steps = divide_up(steps, long_parts)};

  // Storing a tile's partial sums takes about as long as multiplying so many bytes of K.
  constexpr int store_depth_bytes = 512;
  const std::int64_t store_steps = store_depth_bytes / (task.bytes_of_k(config.tile_k));
  const std::int64_t tails = divide_up(last_wave, spare_clusters);
  const auto part_steps =
      static_cast<uint32>(divide_up(tails * steps + (tails - 1) * store_steps, tails * long_parts + 1));
  if (part_steps >= steps) return {};
  const bool has_tails = divide_up(steps, part_steps) > long_parts;
  return {.tiles = last_wave,
          .part_steps = part_steps,
          .tail_shares = has_tails ? static_cast<uint32>(divide_up(std::int64_t{last_wave}, tails)) : 0};
}

// With K = 0, the finishing kernel writes every tile.
Split split_of(const Task& task, const KernelConfig& config, uint32 tiles, uint32 steps) {
  if (steps == 0) return {.tiles = tiles};
  if (config.splits > 1)
    return {.tiles = tiles, .part_steps = divide_up(steps, static_cast<uint32>(config.splits))};
  return config.stream_k ? stream_k_split(task, config, tiles, steps) : Split{};
}

bool b_has_one_reader(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  // Few groups are over four times the mean.
  const bool may_overflow = task.has_strips() && !task.is_ragged(n_axis) &&
                            task.extents[inner_batch_axis] > 1 &&
                            4 * mean_group_length(task) > static_cast<double>(strip_length(task, config));
  return !may_overflow && readers_of(task.b, task, config, panel) == 1;
}

}  // namespace

double mean_group_length(const Task& task) {
  const auto length = static_cast<double>(task.extents[task.ragged_axis()]);
  return length /
         (task.grouping == Grouping::Form::masked ? 2 : static_cast<double>(task.extents[inner_batch_axis]));
}

double likely_strips(const Task& task, std::int64_t strip_length) {
  const double mean = mean_group_length(task);
  const auto length = static_cast<double>(strip_length);
  if (task.extents[inner_batch_axis] == 1) return std::ceil(mean / length);
  if (mean > 4 * length) return mean / length + 0.5;
  double strips = 1 - 4 / ((2 + mean) * (2 + mean));
  for (int full = 1; full <= 16; ++full) {
    const double x = 2 * (full * length + 0.5) / mean;
    strips += std::exp(-x) * (1 + x);
  }
  return strips;
}

device::SchedulerConfig scheduling_of(const Task& task, const KernelConfig& config) {
  using device::Ragged;
  const Ragged strips = has_ragged_rows(task, config) ? Ragged::rows : Ragged::columns;
  return {.tiling = {.tile_m = config.tile_m / (config.swapped ? task.b.halves : 1),
                     .tile_n = config.tile_n / (config.swapped ? 1 : task.b.halves),
                     .cluster_m = config.cluster_m,
                     .cluster_n = config.cluster_n},
          .tile_k = config.tile_k,
          .cluster_k = config.cluster_k,
          .splits = config.splits_k(),
          .ragged = task.has_strips()     ? strips
                    : task.has_ragged_k() ? Ragged::depth
                                          : Ragged::none};
}

int resident_clusters(const Task& task, const KernelConfig& config) {
  // Blocks spread over every SM there is, so under a limit there must be no more of them than that.
  if (config.blocks_per_sm > 1 && !task.limits_sms()) return task.sms * config.blocks_per_sm;
  // A cluster cannot span GPCs, and their sizes are uneven: only 120 of an H200's 132 SMs form groups of
  // four, and fewer form groups of three.
  const int blocks = config.cluster_blocks();
  const int all = task.hardware.sm_count;
  const int usable = blocks <= 2 ? all : blocks % 4 == 0 ? divide_up(all * 10, 11) : divide_up(all * 6, 7);
  return std::min(task.sms, usable) / blocks;
}

std::int64_t tile_count(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  if (task.has_strips()) {
    const double strips =
        likely_strips(task, strip_length(task, config)) * static_cast<double>(panel[inner_batch_axis]);
    return std::max(std::lround(strips), 1L) * strip_tiles(task, config, panel);
  }
  const Grid grid = tile_grid(task, config, panel);
  return grid.rows * grid.columns * panel[outer_batch_axis] * panel[inner_batch_axis];
}

std::int64_t readers_of(const Input& input, const Task& task, const KernelConfig& config,
                        const ResultAxes& panel) {
  const Grid grid = tile_grid(task, config, panel);
  std::int64_t readers = config.swapped == (input.axis == n_axis) ? grid.columns : grid.rows;
  for (const std::size_t axis : {outer_batch_axis, inner_batch_axis}) {
    if (input.array.strides[axis] == 0 && !task.grouping) readers *= panel[axis];
  }
  return readers;
}

WorkPartition partition_work(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const std::int64_t strips = task.has_strips() ? most_strips(task, config, panel) : 0;
  const auto most_tiles = static_cast<uint32>(task.has_strips() ? strips * strip_tiles(task, config, panel)
                                                                : tile_count(task, config, panel));
  const auto tiles = task.k == 0 ? most_tiles : static_cast<uint32>(tile_count(task, config, panel));
  const auto resident = static_cast<uint32>(resident_clusters(task, config));
  const std::int64_t groups = task.has_ragged_k() ? task.extents[inner_batch_axis] : 1;
  const auto steps = static_cast<uint32>(divide_up(divide_up(task.k, groups), config.tile_k));

  const Split split = split_of(task, config, tiles, steps);
  const uint32 slots = split.tiles * divide_up(steps, split.part_steps);
  device::WorkPlan work{.rows = static_cast<device::int32>(panel[config.swapped ? n_axis : m_axis]),
                        .columns = static_cast<device::int32>(panel[config.swapped ? m_axis : n_axis]),
                        .depth = static_cast<device::int32>(task.k),
                        .first_cluster = 0,
                        .order = order_of(task, config, panel),
                        .tile_steps = steps,
                        .whole_tiles = tiles - split.tiles,
                        .shared_tiles = split.tiles,
                        .part_slots = Divisor(std::max(split.tiles, 1U)),
                        .part_steps = split.part_steps,
                        .slots = slots,
                        .shares = split.tail_shares > 0 ? slots - split.tiles + split.tail_shares : slots,
                        .tail_shares = split.tail_shares,
                        .groups = {}};
  if (task.has_strips())
    work.groups.strip_tiles = Divisor(static_cast<uint32>(strip_tiles(task, config, panel)));

  return {.work = work,
          .clusters = static_cast<int>(std::min(most_tiles - split.tiles + work.shares, resident)),
          .partial_bytes = slots * slot_bytes(task, config),
          .most_strips = strips,
          .strip_length = static_cast<int>(strip_length(task, config)),
          .strip_raster_width = raster_width_of(task, config, has_ragged_rows(task, config)),
          .b_has_one_reader = b_has_one_reader(task, config, panel)};
}

std::string_view check_scheduling(const Task& task, const KernelConfig& config) {
  if ((config.swapped ? task.a : task.b).must_be_left())
    return "a low-bit or sparse operand must run along the tile's rows";
  if ((config.splits_k() || config.k_partitions() > 1) && !task.may_split)
    return "reduction=\"batch_invariant\" never splits K";
  if (config.splits < task.least_splits)
    return "K is so long that an int32 sum could overflow unless it is split further";
  if (config.splits_k() && (task.grouping || task.is_in_list))
    return "the tiles of a grouped multiply or a list cannot leave partial sums";
  return check_epilogue_tiles(task, config);
}

std::string_view check_partials(const Task& task, const KernelConfig& config) {
  if (!config.splits_k()) return {};
  constexpr double limit_bytes = 60 << 20;
  const std::int64_t slots = config.stream_k ? 2 * std::int64_t{resident_clusters(task, config)}
                                             : tile_count(task, config, task.panel) * config.splits;
  const double bytes = static_cast<double>(slots) * static_cast<double>(slot_bytes(task, config));
  // The splits that int8 cannot do without may also have whatever room repacking leaves.
  const bool unavoidable = config.splits == task.least_splits && !config.stream_k;
  const auto taken_bytes = static_cast<double>(repacked_bytes(task, task.panel));
  const double spare_bytes = problem_bytes(task) + 3 * (1 << 20) - taken_bytes;
  if (bytes > limit_bytes + (unavoidable ? spare_bytes : std::min(spare_bytes, 0.0)))
    return "its partial sums would exceed 60 MiB";
  return {};
}

}  // namespace tilemul::cuda
