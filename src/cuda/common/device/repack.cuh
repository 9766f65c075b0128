// Copies an operand that TMA or wgmma cannot take into scratch, K-major, with rows padded to whole units.
#pragma once

#include "cuda/common/device/index_checks.cuh"
#include "cuda/common/device/static_tile_scheduler.cuh"
#include "cuda/common/device/sweep.cuh"

namespace tilemul::device {

// Where one unit of the copy comes from. `at` has the row and the first k, and `end_column` the end of K.
struct UnitSource {
  Position at;
  int32 first_k;         // Of the group, along a ragged K, which is then the inner batch.
  int32 copy_row;        // Where the unit goes. A negative one drops it.
  void* first_row_unit;  // Where it would go in row 0.
};

// The last group that starts at or before `position` of the padded copy.
__forceinline__ int32 group_at(const RepackParams& params, int32 position) {
  int32 group = 0;
  for (int32 end = params.group_count; end - group > 1;) {
    const int32 middle = (group + end) / 2;
    (padded_start(span_of(params.groups, middle).start, middle) <= position ? group : end) = middle;
  }
  return group;
}

// Calls fill(source, unit) for each unit of the copy. What it leaves alone is zero.
template <Repacking repacking, class Fill>
__forceinline__ void for_each_unit(const RepackParams& params, Fill fill) {
  constexpr int unit_elements = unit_bytes / size_of(repacking.element);
  using Unit = Vector<BitsOf<repacking.element>, unit_elements>;

  for_each_item(params.sweep, [&](uint64 item) {
    const uint32 lane = take(item, params.row_lanes);
    const uint32 in_row = take(item, params.row_units);
    const auto row = static_cast<int32>(take(item, params.row_groups) * params.row_lanes + lane);
    if (row >= params.rows) return;
    Unit* const matrix = static_cast<Unit*>(params.destination) + item * params.rows * params.row_units;
    const auto inner_batch = static_cast<int32>(take(item, params.inner_batches));

    constexpr bool gathers_lines = repacking.gathers_rows && !repacking.gathers_k();
    UnitSource source{.at = {.row = gathers_lines ? index_at(params.gathered_rows, row) : row,
                             .column = static_cast<int32>(in_row * unit_elements),
                             .inner_batch = inner_batch,
                             .outer_batch = static_cast<int32>(item),
                             .end_column = params.depth},
                      .first_k = 0,
                      .copy_row = row,
                      .first_row_unit = matrix + in_row};
    if constexpr (repacking.pads_groups) {
      source.at.inner_batch = group_at(params, source.at.column);
      const Span span = span_of(params.groups, source.at.inner_batch);
      source.at.column += span.start - padded_start(span.start, source.at.inner_batch);
      source.at.end_column = source.at.column < span.start ? source.at.column : span.end;
      source.first_k = span.start;
    }
    Unit unit{};
    fill(source, unit.values);
    if (source.copy_row >= 0)
      ptx::store_global(matrix + int64{source.copy_row} * params.row_units + in_row, unit);
  });
}

// Fills a unit with read(k), where k follows the other operand's order, or `rows`, if there is one.
template <Repacking repacking, class T, int count, class Read>
__forceinline__ void read_unit(const RepackParams& params, const UnitSource& source, T (&unit)[count],
                               Read read) {
  int32 bad_entry = -1;
#pragma unroll
  for (int i = 0; i < count; ++i) {
    int32 k = source.at.column + i;
    if (k >= source.at.end_column) continue;
    if constexpr (repacking.gathers_depth) {
      const int32 entry = ptx::load_global(params.order + k);
      if (entry < 0 || entry >= params.depth) bad_entry = k;
      k = least(greatest(entry, 0), params.depth - 1);
    }
    if constexpr (repacking.gathers_k()) {
      if (!is_in_range(params.gathered_rows, entry_at(params.gathered_rows, k))) bad_entry = k;
      k = index_at(params.gathered_rows, k);
    }
    unit[i] = read(k);
  }
  if (bad_entry < 0) return;
  // Only floats meet either, and one NaN spoils every sum of the row.
  unit[0] = static_cast<T>(formats::poison_bits(repacking.element) * 0x100000001ULL);
  constexpr IndexError error = repacking.gathers_k() ? IndexError::rows : IndexError::order;
  if (source.copy_row == 0) ptx::store_global(params.error_word, formats::error_word(error, bad_entry));
}

template <Repacking repacking>
__forceinline__ void repack(const RepackParams& params) {
  using T = BitsOf<repacking.element>;
  for_each_unit<repacking>(params, [&]<int count>(const UnitSource& source, T(&unit)[count]) {
    Position start = source.at;
    start.column = 0;
    const T* const row = address_of<T>(params.source, start);
    read_unit<repacking>(params, source, unit,
                         [&](int32 k) { return ptx::load_global(row + k * params.source.column_stride); });
  });
}

}  // namespace tilemul::device
