#include "cpu/schedule.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/processor.hpp"

namespace tilemul::cpu {
namespace {

constexpr double least_cycles_per_thread = 15'000;
// Cores that are shared, or unlike each other, finish unevenly. Allowing for that favours smaller tiles.
constexpr double straggling_waves_per_thread = 0.025;
constexpr std::int64_t most_workspace_bytes = std::int64_t{64} << 20;
constexpr std::int64_t exact_int32_depth = 1 << 16;  // Products of int8 reach 2^14.
constexpr std::int64_t direct_sums_bytes = 128 << 10;

// As long as the rows of A can be and still stay in the second-level cache, since B then comes in long runs.
std::int64_t dot_depth(const Problem& problem, const KernelSet& kernels) {
  constexpr std::int64_t a_bytes = 256 << 10;
  const std::int64_t rows = std::clamp<std::int64_t>(problem.m, 8, direct_tile_rows);
  const std::int64_t most = a_bytes / rows / kernels.word_bytes * kernels.word_depth;
  const std::int64_t k = std::max<std::int64_t>(problem.k, 1);
  return round_up(divide_up(k, divide_up(k, most)), cache_line_bytes);
}

void choose_blocks(Schedule& schedule) {
  const KernelSet& kernels = schedule.kernels;
  const BlockSizes& sizes = kernels.sizes;
  const DType input = schedule.problem.a.dtype;
  schedule.depth = schedule.path == Path::dots ? dot_depth(schedule.problem, kernels)
                                               : sizes.depth_words * kernels.word_depth;
  schedule.span = is_integer(input) ? exact_int32_depth / schedule.depth * schedule.depth
                                    : std::max<std::int64_t>(schedule.problem.k, 1);
  schedule.slice_rows = std::lcm(schedule.path == Path::packed ? sizes.micro_rows : 1, kernels.lanes);
  schedule.a_stride = schedule.depth / kernels.word_depth * kernels.word_bytes + cache_line_bytes;

  // The odd cache line keeps the panels, which packing writes in turn, out of each other's cache sets.
  const std::int64_t words = divide_up(std::min(schedule.problem.k, schedule.depth), kernels.word_depth);
  const std::int64_t panel_row_bytes = sizes.micro_columns * kernels.word_bytes;
  schedule.panel_bytes = round_up(words, kernels.lanes) * panel_row_bytes + cache_line_bytes;
  const std::int64_t panels = l2_cache_bytes() / 2 / (sizes.depth_words * panel_row_bytes * schedule.halves);
  schedule.block_columns = std::max<std::int64_t>(panels, 1) * sizes.micro_columns;
}

// Tries the grids with about enough tiles for the threads, and takes the one whose last wave ends first.
void choose_tiles(Schedule& schedule, std::int64_t extent) {
  const Problem& problem = schedule.problem;
  const KernelSet& kernels = schedule.kernels;
  const bool packed = schedule.path == Path::packed;
  const std::int64_t row_step = packed ? kernels.word_multiple : 1;
  const std::int64_t column_step = packed ? kernels.sizes.micro_columns : direct_column_multiple;
  const std::int64_t most_rows = packed ? extent : direct_tile_rows;
  const std::int64_t most_columns =
      packed ? extent : direct_sums_bytes / kernels.word_bytes / std::min(problem.m, most_rows);
  const std::int64_t least_down = divide_up(problem.m, most_rows);
  const std::int64_t least_across = divide_up(problem.n * schedule.halves, most_columns);

  double best = std::numeric_limits<double>::infinity();
  const double straggling_waves = straggling_waves_per_thread * std::min(schedule.threads - 1, 20);
  const std::int64_t most_splits = 8L * (schedule.threads - 1);
  for (std::int64_t more_down = 0; more_down <= most_splits; ++more_down) {
    for (std::int64_t more_across = 0; (more_down + 1) * more_across <= most_splits; ++more_across) {
      const std::int64_t rows = round_up(divide_up(problem.m, least_down + more_down), row_step);
      const std::int64_t columns = round_up(divide_up(problem.n, least_across + more_across), column_step);
      const std::int64_t tiles =
          problem.batch_count() * divide_up(problem.m, rows) * divide_up(problem.n, columns);
      const double each = tile_cycles(problem, kernels, schedule.path, rows, std::min(columns, problem.n));
      const double cycles =
          (static_cast<double>(divide_up(tiles, schedule.threads)) + straggling_waves) * each;
      if (cycles >= best) continue;
      best = cycles;
      schedule.tile_rows = rows;
      schedule.tile_columns = columns;
      schedule.tiles_per_task = static_cast<std::int64_t>(least_cycles_per_thread / 4 / each) + 1;
    }
  }
  schedule.threads = static_cast<int>(std::min<std::int64_t>(schedule.threads, schedule.tiles()));
}

void lay_out_scratch(Schedule& schedule) {
  const KernelSet& kernels = schedule.kernels;
  const BlockSizes& sizes = kernels.sizes;
  const bool packed = schedule.path == Path::packed;
  const std::int64_t blocks = packed ? divide_up(schedule.tile_columns, schedule.block_columns) : 1;
  const std::int64_t columns = packed
                                   ? round_up(divide_up(schedule.tile_columns, blocks), sizes.micro_columns)
                                   : schedule.tile_columns;
  schedule.block_columns = columns;
  schedule.half_bytes = columns * kernels.word_bytes;
  schedule.strip_stride =
      round_up(schedule.halves * schedule.half_bytes, 2 * cache_line_bytes) + cache_line_bytes;

  const std::int64_t rows = round_up(schedule.tile_rows, packed ? sizes.micro_rows : 1);
  const std::int64_t sums_bytes = blocks * rows * schedule.strip_stride;
  const std::int64_t a_rows = packed && blocks == 1 ? 1 : rows;  // Kept only if a later block needs them.
  Scratch& scratch = schedule.scratch;
  scratch.bytes = cache_line_bytes;  // The packer's, before the first row of A.
  const auto take = [&](bool needed, std::int64_t bytes) {
    const std::int64_t start = scratch.bytes;
    if (needed) scratch.bytes += round_up(bytes, cache_line_bytes);
    return start;
  };
  scratch.a = take(true, round_up(a_rows, schedule.slice_rows) * schedule.a_stride);
  scratch.b = take(packed, schedule.halves * columns / sizes.micro_columns * schedule.panel_bytes);
  scratch.strip = take(true, (packed ? sizes.micro_rows : rows) * schedule.strip_stride);
  scratch.partial =
      take(packed ? schedule.problem.k > schedule.depth : schedule.path == Path::rows, sums_bytes);
  scratch.carry = take(schedule.problem.k > schedule.span, 2 * sums_bytes);
}

}  // namespace

Schedule make_schedule(const Problem& oriented_problem, const KernelSet& kernels, Path path,
                       int most_threads) {
  const double useful_threads = total_cycles(oriented_problem, kernels, path) / least_cycles_per_thread;
  Schedule blocked{};
  blocked.problem = oriented_problem;
  blocked.kernels = kernels;
  blocked.path = path;
  blocked.halves = is_gated(oriented_problem.activation) ? 2 : 1;
  blocked.threads = static_cast<int>(std::clamp<double>(useful_threads, 1, most_threads));
  choose_blocks(blocked);

  // With many threads, smaller tiles keep the workspace within bounds.
  constexpr std::int64_t least_extent = 128;
  for (std::int64_t extent = kernels.sizes.tile_extent;; extent /= 2) {
    Schedule schedule = blocked;
    choose_tiles(schedule, extent);
    lay_out_scratch(schedule);
    if (schedule.threads * schedule.scratch.bytes <= most_workspace_bytes || extent <= least_extent) {
      return schedule;
    }
  }
}

}  // namespace tilemul::cpu
