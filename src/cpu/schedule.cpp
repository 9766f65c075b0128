#include "cpu/schedule.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/source.hpp"

namespace tilemul::cpu {
namespace {

// Cores that are shared, or unlike each other, finish unevenly. Allowing for that favours smaller tiles.
constexpr double straggling_waves_per_thread = 0.025;
constexpr std::int64_t most_workspace_bytes = std::int64_t{64} << 20;
constexpr std::int64_t exact_int32_depth = 1 << 16;  // Products of int8 reach 2^14.
constexpr std::int64_t direct_sums_bytes = 128 << 10;
constexpr std::int64_t most_kept_bytes = 1 << 20;
constexpr std::int64_t w4a8_dot_depth = 4096;         // A patch's scales stay in the first-level cache.
constexpr std::int64_t staged_line_bytes = 16 << 10;  // A patch of them stays in the second-level cache.

// As long as the rows of A can be and still stay in the second-level cache, since B then comes in long runs.
std::int64_t dot_depth(const Recipe& recipe) {
  const Problem& problem = recipe.problem;
  const std::int64_t rows = problem.grouping ? 1 : std::min(problem.m, direct_tile_rows);
  const bool decodes = recipe.reads_codes();
  std::int64_t row_bytes = (256 << 10) / std::max<std::int64_t>(rows, 8);
  if (recipe.b.staged || decodes) row_bytes = std::min(row_bytes, staged_line_bytes);
  const std::int64_t most = recipe.scaling == Scaling::w4a8
                                ? w4a8_dot_depth
                                : row_bytes / recipe.kernels.word_bytes * recipe.kernels.word_depth;
  const std::int64_t k = std::max<std::int64_t>(problem.k, 1);
  return round_up(divide_up(k, divide_up(k, most)), decodes ? most_group_depth : cache_line_bytes);
}

std::int64_t span_of(const Recipe& recipe) {
  const std::int64_t span = recipe.scaling == Scaling::spans ? recipe.scale_depth : endless_block;
  return is_integer(recipe.kernels.sum_dtype) && span > exact_int32_depth ? std::gcd(span, exact_int32_depth)
                                                                          : span;
}

void choose_blocks(Schedule& schedule) {
  const KernelSet& kernels = schedule.kernels;
  const BlockSizes& sizes = kernels.sizes;
  schedule.depth = schedule.streams_columns() ? dot_depth(schedule) : sizes.depth_words * kernels.word_depth;
  schedule.span = span_of(schedule);
  const bool is_w4a8 = schedule.scaling == Scaling::w4a8;
  schedule.group_depth = schedule.scale_depth == endless_block && !is_w4a8
                             ? schedule.depth
                             : std::gcd(schedule.scale_depth, most_group_depth);
  schedule.slice_rows = std::lcm(schedule.path == Path::packed ? sizes.micro_rows : 1, kernels.lanes);
  schedule.a_stride = schedule.depth / kernels.word_depth * kernels.word_bytes + cache_line_bytes;
  if (is_w4a8) {
    schedule.a_stride = schedule.path == Path::packed
                            ? w4a8_row_bytes
                            : schedule.depth * w4a8_dot_element_bytes + cache_line_bytes;
  }

  // The odd cache line keeps the panels, which packing writes in turn, out of each other's cache sets.
  const std::int64_t words =
      is_w4a8 ? w4a8_column_words
              : divide_up(std::min(schedule.problem.k, schedule.depth), kernels.word_depth);
  const std::int64_t panel_row_bytes = sizes.micro_columns * kernels.word_bytes;
  schedule.panel_bytes = round_up(words, kernels.lanes) * panel_row_bytes + cache_line_bytes;
  const std::int64_t panels = l2_cache_bytes() / 2 / (sizes.depth_words * panel_row_bytes * schedule.halves);
  schedule.block_columns = std::max<std::int64_t>(panels, 1) * sizes.micro_columns;
}

// A tile holds whole register tiles, and whole segments of what the epilogue reduces or quantises.
void choose_steps(Schedule& schedule) {
  const KernelSet& kernels = schedule.kernels;
  const bool packed = schedule.path == Path::packed;
  // The order in which the decoding kernel adds depends on the rows of its tile, so the threads must not.
  schedule.row_step = schedule.scaling == Scaling::groups
                          ? std::clamp<std::int64_t>(schedule.problem.m, 1, direct_tile_rows)
                      : packed ? kernels.word_multiple
                               : 1;
  schedule.column_step = packed                        ? kernels.sizes.micro_columns
                         : schedule.path == Path::rows ? row_kernel_column_multiple
                                                       : direct_column_multiple;
  static_assert(segment_rows == direct_tile_rows);
  for (const Pass& pass : schedule.epilogue.passes) {
    if (pass.kind == Pass::Kind::quantize || pass.reduces_along) {
      schedule.column_step = std::lcm(schedule.column_step, segment_columns);
    } else if (pass.kind == Pass::Kind::reduce) {
      schedule.row_step = round_up(std::min(schedule.problem.m, segment_rows), schedule.row_step);
    }
  }
}

void choose_kept_blocks(Schedule& schedule, std::int64_t most_bytes) {
  const Problem& problem = schedule.problem;
  const std::int64_t rows = round_up(std::min(problem.m, direct_tile_rows),
                                     schedule.path == Path::columns ? schedule.kernels.lanes : 1);
  const std::int64_t stretches =
      schedule.scaling == Scaling::groups ? schedule.depth / whole_stretch_depth : 0;
  schedule.a_block_bytes = rows * schedule.a_stride;
  schedule.spare_block_bytes = std::min(rows, nibble_rows) * stretches * whole_stretch_bytes;
  const std::int64_t blocks = divide_up(problem.k, schedule.depth);
  const bool fits = blocks * (schedule.a_block_bytes + schedule.spare_block_bytes) <= most_bytes;
  schedule.kept_blocks = schedule.streams_columns() && problem.k <= schedule.span && fits ? blocks : 0;
}

// Tries the grids with about enough tiles for the threads, and takes the one whose last wave ends first.
void choose_tiles(Schedule& schedule, std::int64_t extent) {
  const Problem& problem = schedule.problem;
  const KernelSet& kernels = schedule.kernels;
  const bool packed = schedule.path == Path::packed;
  const std::int64_t most_rows = packed ? extent : direct_tile_rows;
  const std::int64_t most_columns =
      packed ? extent : direct_sums_bytes / kernels.word_bytes / std::min(problem.m, most_rows);
  const std::int64_t least_down = divide_up(problem.m, most_rows);
  const std::int64_t least_across = divide_up(problem.n * schedule.halves, most_columns);

  schedule.tapers = schedule.kept_blocks > 0 && schedule.threads > 1 &&
                    schedule.epilogue.reductions.empty() && least_down * problem.batch_count() == 1 &&
                    problem.n >= 2 * schedule.threads * schedule.column_step;
  if (schedule.tapers) {
    const std::int64_t columns =
        divide_up(problem.n, std::max<std::int64_t>(least_across, 2L * schedule.threads));
    schedule.tiling = {problem.m, round_up(columns, schedule.column_step), 1};
    return;
  }

  double best = std::numeric_limits<double>::infinity();
  std::int64_t best_tiles = 0;
  const double straggling_waves = straggling_waves_per_thread * std::min(schedule.threads - 1, 20);
  const std::int64_t most_splits = 8L * (schedule.threads - 1);
  for (std::int64_t more_down = 0; more_down <= most_splits; ++more_down) {
    for (std::int64_t more_across = 0; (more_down + 1) * more_across <= most_splits; ++more_across) {
      const std::int64_t rows = round_up(divide_up(problem.m, least_down + more_down), schedule.row_step);
      const std::int64_t columns =
          round_up(divide_up(problem.n, least_across + more_across), schedule.column_step);
      const std::int64_t tiles =
          problem.batch_count() * divide_up(problem.m, rows) * divide_up(problem.n, columns);
      const double each =
          tile_cycles(schedule, {std::min(rows, problem.m), std::min(columns, problem.n), problem.k});
      const double cycles =
          (static_cast<double>(divide_up(tiles, schedule.threads)) + straggling_waves) * each;
      if (cycles >= best) continue;
      best = cycles;
      best_tiles = tiles;
      schedule.tiling = {rows, columns, tiles_per_task(each)};
    }
  }
  schedule.threads = static_cast<int>(std::min<std::int64_t>(schedule.threads, best_tiles));
}

// Enough to make long runs of a B that lies across K, and otherwise so few that they stay near the core.
std::int64_t patch_columns(const Schedule& schedule) {
  // Memory stands idle while a patch's scales are read, so a kernel that is bound by it takes short turns.
  if (schedule.scaling == Scaling::w4a8 && schedule.path == Path::dots) return direct_column_multiple;
  if (schedule.reads_codes()) return group_table_lines;
  if (!schedule.b.staged) return schedule.block_columns;
  if (!schedule.b.along_depth) return 2 * row_kernel_column_multiple;
  return schedule.path == Path::packed ? schedule.kernels.sizes.micro_columns : direct_column_multiple;
}

void lay_out_scratch(Schedule& schedule) {
  const KernelSet& kernels = schedule.kernels;
  const BlockSizes& sizes = kernels.sizes;
  const bool packed = schedule.path == Path::packed;
  const std::int64_t blocks = packed ? divide_up(schedule.tiling.columns, schedule.block_columns) : 1;
  const std::int64_t columns =
      packed ? round_up(divide_up(schedule.tiling.columns, blocks), schedule.column_step)
             : schedule.tiling.columns;
  schedule.block_columns = columns;
  schedule.patch_columns = std::min(patch_columns(schedule), columns);
  schedule.half_bytes = columns * kernels.word_bytes;
  schedule.strip_stride =
      round_up(schedule.halves * schedule.half_bytes, 2 * cache_line_bytes) + cache_line_bytes;

  const std::int64_t rows = round_up(schedule.tiling.rows, packed ? sizes.micro_rows : 1);
  const std::int64_t sums_bytes = blocks * rows * schedule.strip_stride;
  const std::int64_t a_rows = packed && blocks == 1 ? 1 : rows;  // Kept only if a later block needs them.
  Scratch& scratch = schedule.scratch;
  scratch.bytes = 2 * cache_line_bytes;  // The second is the packer's, before the first row of A.
  const auto take = [&](bool needed, std::int64_t bytes) {
    const std::int64_t start = scratch.bytes;
    if (needed) scratch.bytes += round_up(bytes, cache_line_bytes);
    return start;
  };
  const std::int64_t a_blocks = std::max<std::int64_t>(schedule.kept_blocks, 1);
  scratch.a = take(true, (a_blocks - 1) * schedule.a_block_bytes +
                             round_up(a_rows, schedule.slice_rows) * schedule.a_stride);
  scratch.b = take(packed, schedule.halves * columns / sizes.micro_columns * schedule.panel_bytes);
  scratch.strip = take(true, (packed ? sizes.micro_rows : rows) * schedule.strip_stride);
  const std::int64_t depth = std::min({schedule.problem.k, schedule.depth, schedule.span});
  scratch.partial = take(
      packed ? std::min(schedule.problem.k, schedule.span) > depth : schedule.path == Path::rows, sums_bytes);
  take(true, a_blocks * schedule.spare_block_bytes);
  scratch.carry = take(schedule.problem.k > schedule.span, 2 * sums_bytes);
  scratch.staging =
      take(true, std::max(staging_bytes(schedule.a, packed ? schedule.slice_rows : rows, depth),
                          staging_bytes(schedule.b, schedule.patch_columns * schedule.halves, depth)));
  const std::int64_t table_floats = schedule.reads_codes()
                                        ? schedule.depth / schedule.group_depth * group_table_stride
                                        : std::max(columns, direct_tile_rows) + kernels.lanes;
  schedule.table_bytes = round_up(table_floats * size_bytes(DType::float32), cache_line_bytes);
  scratch.scales = take(schedule.scaling != Scaling::elements, scale_tables * schedule.table_bytes);
  scratch.values = take(true, schedule.epilogue.buffers_bytes);
}

// With many worker slots, smaller tiles keep the workspace within bounds.
Schedule fit_in_memory(const Recipe& recipe, int threads, int slots) {
  constexpr std::int64_t least_extent = 128;
  Schedule schedule{};
  static_cast<Recipe&>(schedule) = recipe;
  schedule.epilogue = make_epilogue_code(recipe);
  choose_steps(schedule);
  for (std::int64_t extent = recipe.kernels.sizes.tile_extent;; extent /= 2) {
    schedule.threads = threads;
    choose_blocks(schedule);
    choose_kept_blocks(schedule, most_kept_bytes * extent / recipe.kernels.sizes.tile_extent);
    choose_tiles(schedule, extent);
    lay_out_scratch(schedule);
    if (slots * schedule.scratch.bytes <= most_workspace_bytes || extent <= least_extent) return schedule;
  }
}

}  // namespace

int useful_threads(double cycles, int most_threads) {
  return static_cast<int>(std::clamp<double>(cycles / least_cycles_per_thread, 1, most_threads));
}

std::int64_t tiles_per_task(double tile_cycles) {
  return static_cast<std::int64_t>(least_cycles_per_thread / 4 / tile_cycles) + 1;
}

Schedule make_schedule(const Recipe& recipe, int most_threads) {
  const int threads = useful_threads(total_cycles(recipe), most_threads);
  return fit_in_memory(recipe, threads, threads);
}

Schedule make_shared_schedule(const Recipe& recipe, int threads) { return fit_in_memory(recipe, 1, threads); }

}  // namespace tilemul::cpu
