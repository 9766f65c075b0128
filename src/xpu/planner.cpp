// The matrix engine comes first, with the largest tile that is mostly full and keeps the device busy.
#include "xpu/planner.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/group_axes.hpp"
#include "core/text.hpp"
#include "xpu/engine.hpp"

namespace tilemul::xpu {
namespace {

// Of local memory beside a tile's accumulators: the arrays' addresses and the plain method's lines.
constexpr std::int64_t table_bytes = 2048;

// An Intel compute unit is one vector engine, which holds four threads of 16 lanes with large registers.
std::int64_t resident_work_groups(const Hardware& hardware, const Tiling& tiling) {
  constexpr int threads = 4;
  return divide_up(hardware.compute_units * threads * (hardware.is_intel_gpu ? 16 : tiling.work_items()),
                   tiling.work_items());
}

// Exact without a ragged M or N. With one, each group may add a partial strip of tiles.
std::int64_t tile_count(const Problem& problem, const Tiling& tiling) {
  const BatchedArrays batched = batched_arrays(problem);
  const std::int64_t groups = problem.batch_count();
  const std::int64_t down = divide_up(problem.m, tiling.rows);
  const std::int64_t across = divide_up(problem.n * (problem.is_paired() ? 2 : 1), tiling.columns);
  if (batched.out) return groups * down * across;
  return batched.b ? (down + groups) * across : down * (across + groups);
}

bool is_worthwhile(const Problem& problem, const Hardware& hardware, const Tiling& tiling) {
  const bool groups_share_m = problem.grouping && problem.grouping->form == Grouping::Form::ragged_m;
  const std::int64_t rows =
      problem.m / (groups_share_m ? std::max<std::int64_t>(problem.batch_count(), 1) : 1);
  return 2 * rows >= tiling.rows && 2 * tile_count(problem, tiling) >= resident_work_groups(hardware, tiling);
}

std::string refusal_of_device(const Problem& problem, const Hardware& hardware, const Tiling& tiling) {
  if (tiling.uses_engine && !hardware.has_engine)
    return concat(hardware.model, " lacks the matrix engine and 2D block loads of Xe-HPC and Xe2");
  if (problem.a.dtype == DType::float64 && !hardware.has_float64)
    return concat(hardware.model, " has no float64; use float32, or the cpu");
  const bool has_wide_sums = !tiling.uses_engine && sums_of(shape_of(problem)) != Sums::float32;
  const std::int64_t local_bytes =
      std::int64_t{tiling.rows} * tiling.columns * (has_wide_sums ? 8 : 4) + table_bytes;
  if (tiling.work_items() <= hardware.work_group_items && local_bytes <= hardware.local_bytes) return {};
  return concat("it needs work-groups of ", tiling.work_items(), " with ", local_bytes,
                " bytes of local memory, and ", hardware.model, " has ", hardware.work_group_items, " with ",
                hardware.local_bytes);
}

}  // namespace

Ranking rank_tilings(const Request& request, const Hardware& hardware) {
  const std::string engine_refusal = fit_engine(request).refusal;
  Ranking ranking;
  std::vector<Candidate> last_resorts;
  for (const Tiling& tiling : tilings) {
    const std::string name(tiling.name);
    std::string refusal = refusal_of_device(request.problem, hardware, tiling);
    if (refusal.empty() && tiling.uses_engine) refusal = engine_refusal;
    if (!refusal.empty()) {
      ranking.refusals.push_back({name, refusal});
    } else if (!tiling.uses_engine) {
      last_resorts.push_back({name, 0});
    } else if (is_worthwhile(request.problem, hardware, tiling)) {
      ranking.candidates.push_back({name, 0});
    } else {
      last_resorts.insert(last_resorts.begin(), {name, 0});
    }
  }
  ranking.candidates.insert(ranking.candidates.end(), last_resorts.begin(), last_resorts.end());
  return ranking;
}

std::int64_t work_groups(const Request& request, const Hardware& hardware, const Tiling& tiling) {
  const std::int64_t useful =
      std::min(tile_count(request.problem, tiling), resident_work_groups(hardware, tiling));
  return request.settings.max_sms > 0 ? std::min(useful, request.settings.max_sms) : useful;
}

}  // namespace tilemul::xpu
