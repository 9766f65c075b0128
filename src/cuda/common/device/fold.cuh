// The last step of a reduction: merges each line's partials, and stores its value. A few lanes share a line.
// Each takes its partials in index order, and they then merge in a fixed tree.
#pragma once

#include "cuda/common/device/index_checks.cuh"
#include "cuda/common/device/partial.cuh"
#include "cuda/common/device/static_tile_scheduler.cuh"
#include "cuda/common/device/sweep.cuh"

namespace tilemul::device {

// Where the lines are ragged: how many of them the groups cover.
__forceinline__ int32 covered_lines(const GroupPlan& groups, int32 batch) {
  if (groups.rules.are_counts) return span_of(groups, batch).end;
  return groups.rules.groups == 0 ? 0 : index_at(groups.offsets, groups.rules.groups - 1);
}

template <Folding folding>
__forceinline__ void fold(const FoldParams& params) {
  using Number = AccumulatorOf<folding.number>;
  using Part = Partial<folding.kind, Number>;
  constexpr uint32 warp_lines = warp_threads / fold_lanes;

  ptx::wait_for_previous_kernel();
  const GroupPlan& groups = params.groups;
  const bool are_offsets_bad = params.ragged != Ragged::none && has_bad_offsets(groups.offsets, groups.rules);
  const bool are_rows_bad = has_strips(params.ragged) && has_bad_indices(groups);

  for_each_item(params.sweep, [&](uint64 item) {
    const uint32 lane = take(item, warp_threads);
    const uint32 warps = (params.lines + warp_lines - 1) / warp_lines;
    const auto line = static_cast<int32>(take(item, warps) * warp_lines + lane % warp_lines);
    const auto half = static_cast<int>(take(item, params.halves));
    const auto inner_batch = static_cast<int32>(take(item, params.inner_batches));
    const Position at{.row = 0,
                      .column = least(line, params.lines - 1),
                      .inner_batch = inner_batch,
                      .outer_batch = static_cast<int32>(item)};

    int64 first = 0;
    int64 count = params.spans;
    bool is_covered = true;
    if (params.ragged == Ragged::rows) {
      const Span group = span_of(groups, inner_batch);
      first = group.start / params.span;
      count = (group.end - group.start + params.span - 1) / params.span;
    } else if (params.ragged == Ragged::columns) {
      is_covered = at.column < covered_lines(groups, inner_batch);
    }
    const bool is_poisoned = are_offsets_bad || (are_rows_bad && is_covered);
    if (is_poisoned || !is_covered) count = 0;

    const int64 stride = params.partials.row_stride / Part::size;
    const Part* partial = Part::address(params.partials, at, half) + (first + lane / warp_lines) * stride;
    Part total = Part::empty();
#pragma unroll(sizeof(Number) == 4 ? 8 : 1)
    for (int64 left = count - lane / warp_lines; left > 0; left -= fold_lanes, partial += fold_lanes * stride)
      total.merge(ptx::load_global(partial));
    total.merge_lanes(warp_lines, warp_threads);

    if (lane >= warp_lines || line >= params.lines) return;
    const Number value = is_poisoned ? ptx::float_from_bits(0x7fffffff) : is_covered ? total.result() : 0;
    ptx::store_global(address_of<Number>(params.out, at) + half * params.out.up_offset, value);
  });
}

}  // namespace tilemul::device
