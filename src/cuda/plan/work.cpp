// Fills in the WorkPlan that device/common/scheduler.cuh walks.
#include "cuda/plan/work.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"

namespace tilemul::cuda {
namespace {

using device::Divisor;
using device::uint32;

struct Grid {
  std::int64_t rows;
  std::int64_t columns;
};

Grid cluster_tile(const Task& task, const KernelConfig& config) {
  const device::Tiling tiling = tiling_of(task, config);
  return {.rows = std::int64_t{tiling.rows} * tiling.cluster_rows,
          .columns = std::int64_t{tiling.columns} * tiling.cluster_columns};
}

Grid tile_grid(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const Grid tile = cluster_tile(task, config);
  return {.rows = divide_up(panel[config.swapped ? n_axis : m_axis], tile.rows),
          .columns = divide_up(panel[config.swapped ? m_axis : n_axis], tile.columns)};
}

std::int64_t slot_bytes(const KernelConfig& config) {
  return std::int64_t{4} * config.rows * config.columns * config.cluster_blocks();
}

// A wave reads least when it covers a square. Bands cut across the shorter side, whose operand is the one
// that can stay in L2 while the other streams past, and they come out equally wide.
device::TileOrder order_of(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const Grid grid = tile_grid(task, config, panel);
  const std::int64_t height = std::int64_t{config.rows} * config.cluster_rows;
  const std::int64_t width = std::int64_t{config.columns} * config.cluster_columns;
  const bool of_rows = grid.rows * height <= grid.columns * width;
  const auto across = static_cast<uint32>(of_rows ? grid.rows : grid.columns);
  const auto along = static_cast<uint32>(of_rows ? grid.columns : grid.rows);
  const double square_tiles =
      std::sqrt(static_cast<double>(resident_clusters(task, config) * height * width)) /
      static_cast<double>(of_rows ? height : width);
  const auto bands = static_cast<uint32>(std::max(std::lround(across / square_tiles), 1L));
  const uint32 band_width =
      config.band > 0 ? std::min(static_cast<uint32>(config.band), across) : divide_up(across, bands);
  const uint32 last_band = (across - 1) / band_width;
  return {.bands_of_rows = of_rows,
          .band_length = along,
          .last_band = last_band,
          .band_width = Divisor(band_width),
          .last_band_width = Divisor(across - last_band * band_width),
          .band_tiles = Divisor(band_width * along),
          .batch_tiles = Divisor(across * along),
          .inner_batches = Divisor(static_cast<uint32>(panel[inner_batch_axis]))};
}

}  // namespace

device::Tiling tiling_of(const Task& task, const KernelConfig& config) {
  return {.rows = config.rows,
          .columns = config.columns / task.b.halves,
          .cluster_rows = config.cluster_rows,
          .cluster_columns = config.cluster_columns};
}

int resident_clusters(const Task& task, const KernelConfig& config) {
  // A cluster cannot span GPCs, and their sizes are uneven: only 120 of an H200's 132 SMs form groups of
  // four.
  const int sms =
      config.cluster_blocks() > 2 ? std::min(task.sms, divide_up(task.hardware.sm_count * 10, 11)) : task.sms;
  return sms / config.cluster_blocks();
}

std::int64_t tile_count(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const Grid grid = tile_grid(task, config, panel);
  return grid.rows * grid.columns * panel[outer_batch_axis] * panel[inner_batch_axis];
}

std::int64_t readers_of(const Input& input, const Task& task, const KernelConfig& config,
                        const ResultAxes& panel) {
  const Grid grid = tile_grid(task, config, panel);
  std::int64_t readers = config.swapped == (input.axis == n_axis) ? grid.columns : grid.rows;
  for (const std::size_t axis : {outer_batch_axis, inner_batch_axis}) {
    if (input.array.strides[axis] == 0) readers *= panel[axis];
  }
  return readers;
}

Deal deal(const Task& task, const KernelConfig& config, const ResultAxes& panel) {
  const auto tiles = static_cast<uint32>(tile_count(task, config, panel));
  const auto resident = static_cast<uint32>(resident_clusters(task, config));
  const auto steps = static_cast<uint32>(divide_up(task.k, config.depth));

  uint32 shared_tiles = 0;
  uint32 share_steps = 1;
  uint32 pitch_steps = steps;
  if (steps == 0) {
    shared_tiles = tiles;
  } else if (config.splits > 1) {
    shared_tiles = tiles;
    share_steps = divide_up(steps, static_cast<uint32>(config.splits));
    pitch_steps = round_up(steps, share_steps);
  } else if (config.stream_k && tiles % resident != 0) {
    shared_tiles = tiles % resident;
    share_steps = divide_up(shared_tiles * steps, resident);
  }
  const device::WorkPlan work{.order = order_of(task, config, panel),
                              .tile_steps = steps,
                              .whole_tiles = tiles - shared_tiles,
                              .shared_tiles = shared_tiles,
                              .tile_pitch_steps = Divisor(std::max(pitch_steps, 1U)),
                              .share_steps = Divisor(share_steps),
                              .shares = divide_up(shared_tiles * pitch_steps, share_steps)};

  const std::int64_t slots = work.shares == 0 ? 0 : std::int64_t{work.shares} + work.shared_tiles - 1;
  return {.work = work,
          .clusters = static_cast<int>(std::min(work.whole_tiles + work.shares, resident)),
          .partial_bytes = slots * slot_bytes(config)};
}

std::string_view check_partials(const Task& task, const KernelConfig& config) {
  if (!config.splits_k()) return {};
  constexpr double limit_bytes = 60 << 20;
  constexpr std::int64_t limit_steps = std::int64_t{1} << 30;
  const std::int64_t resident = resident_clusters(task, config);
  const std::int64_t tiles = config.stream_k ? resident : tile_count(task, config, task.panel);
  const std::int64_t shares = config.stream_k ? resident : tiles * config.splits;
  const double bytes = static_cast<double>(shares + tiles) * static_cast<double>(slot_bytes(config));
  // The splits that int8 cannot do without may also have whatever room repacking leaves.
  const bool unavoidable = config.splits == task.least_splits && !config.stream_k;
  const auto taken_bytes = static_cast<double>(repacked_bytes(task, task.panel));
  if (bytes > limit_bytes + (unavoidable ? problem_bytes(task) - taken_bytes : 0))
    return "its partial sums would exceed 60 MiB";
  if (tiles * divide_up(task.k, config.depth) + shares > limit_steps)
    return "it would share out over 2^30 steps";
  return {};
}

}  // namespace tilemul::cuda
