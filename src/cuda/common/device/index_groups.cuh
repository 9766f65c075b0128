// Runs before a multiply with ragged rows or columns. It lists the groups' strips, so that the multiply finds
// a tile with one load, and zeroes the dynamic tile scheduler's counter and whatever no group covers. If an
// index is bad, it poisons the results and leaves the multiply nothing to do.
#pragma once

#include "cuda/common/device/index_checks.cuh"
#include "cuda/common/device/static_tile_scheduler.cuh"
#include "cuda/common/device/sweep.cuh"

namespace tilemul::device {

// Bad offsets can make groups overlap, and their strips outnumber the table's room. So every sum saturates.
__forceinline__ uint32 sum_up_to_lane(uint32 value, uint32 lane, uint32 most) {
#pragma unroll
  for (uint32 distance = 1; distance < warp_threads; distance *= 2) {
    const uint32 earlier = ptx::shuffle(value, static_cast<int>((lane - distance) % warp_threads));
    if (lane >= distance) value = least(value + earlier, most);
  }
  return value;
}

// Strips `first` up to `end` of the table are those of one group.
__forceinline__ void store_strips(Strip* strips, uint32 first, uint32 end, int32 group, Span span,
                                  int32 strip_length, uint32 raster_width) {
  for (uint32 strip = first; strip < end;) {
    const uint32 raster_groups_left = (end - strip + raster_width - 1) / raster_width;
    const uint32 width = (end - strip) / raster_groups_left;
    const int32 start = span.start + static_cast<int32>(strip - first) * strip_length;
    for (uint32 place = 0; place < width; ++place, ++strip) {
      ptx::store_global(strips + strip, Strip{.group = group,
                                              .raster_start = start,
                                              .group_end = span.end,
                                              .place = static_cast<uint16>(place),
                                              .raster_width = static_cast<uint16>(width)});
    }
  }
}

// A thread has one group. Each warp counts all the earlier groups' strips for itself, and so waits for no
// other.
__forceinline__ void list_strips(const IndexGroupsParams& params, int32 group) {
  const auto strips_of = [&params](Span span) {
    return static_cast<uint32>(span.end - span.start + params.strip_length - 1) /
           static_cast<uint32>(params.strip_length);
  };
  const auto lane = static_cast<uint32>(group % warp_threads);
  const Span span = group < params.group_count ? span_of(params.groups, group) : Span{};
  uint32 earlier = 0;
#pragma unroll 4
  for (int32 other = group - warp_threads; other >= 0; other -= warp_threads) {
    earlier = least(earlier + strips_of(span_of(params.groups, other)), params.most_strips);
  }
  earlier = ptx::shuffle(sum_up_to_lane(earlier, lane, params.most_strips), warp_threads - 1);
  const uint32 strips = strips_of(span);
  const uint32 end = least(earlier + sum_up_to_lane(strips, lane, params.most_strips), params.most_strips);
  const uint32 previous_end = ptx::shuffle(end, static_cast<int>((lane - 1) % warp_threads));
  const uint32 first = lane == 0 ? earlier : previous_end;
  if (group == params.group_count - 1) {
    ptx::store_global(&params.groups.header->strip_count, end);
    ptx::store_global(&params.groups.header->tile_counter, 0U);
  }
  store_strips(params.groups.strips, first, end, group, span, params.strip_length, params.raster_width);
}

// A warp takes a row at a time. T is an element, or a whole unit where the rows allow it. Bad offsets cover
// nothing.
template <class T>
__forceinline__ void fill_uncovered(const IndexGroupsParams& params, const ClearedArray& array,
                                    bool has_bad_offsets, T value) {
  const uint32 block_warps = params.sweep.block_threads / warp_threads;
  const auto warps = static_cast<int32>(ptx::block_count() * block_warps);
  const auto warp = static_cast<int32>(ptx::block_index() * block_warps + ptx::thread_index() / warp_threads);
  // The warps form teams, one for each batch, so that few rows in many batches still keep them all busy.
  const int32 teams = greatest(least(params.cleared_batches, warps), 1);
  const int32 team_warps = warps / teams;
  if (warp >= teams * team_warps) return;
  for (int32 batch = warp % teams; batch < params.cleared_batches; batch += teams) {
    const int32 last_group = params.groups.rules.are_counts ? batch : params.group_count - 1;
    const int32 covered = last_group < 0 || has_bad_offsets ? 0 : span_of(params.groups, last_group).end;
    for (int32 row = covered + warp / teams; row < params.groups.offsets.largest; row += team_warps) {
      for (auto column = static_cast<int32>(ptx::thread_index() % warp_threads); column < array.columns;
           column += warp_threads) {
        const Position at{.row = row, .column = column, .inner_batch = batch, .outer_batch = 0};
        ptx::store_global(address_of<T>(array, at), value);
      }
    }
  }
}

// Also tells the multiply of bad offsets. One bad row leaves the multiply no tiles, so the warp that finds it
// is to poison all the rows that the groups cover, and is told how many. The loads do not wait for the last
// offset, though the entries past it may hold anything.
__forceinline__ int32 check_rows(const IndexGroupsParams& params, bool has_bad_offsets) {
  const uint32 blocks = least(ptx::block_count(), uint32{row_checking_blocks});
  if (ptx::block_index() >= blocks) return 0;
  uint8* const verdicts = params.groups.header->has_bad_indices.values;
  const uint32 thread = ptx::thread_index();
  if (thread < row_checking_blocks && thread % blocks == ptx::block_index())
    ptx::store_global(verdicts + thread, static_cast<uint8>(has_bad_offsets));
  const Indices& rows = params.gathered_rows;
  const OffsetRules& rules = params.groups.rules;
  if (has_bad_offsets || rows.data == nullptr || rules.groups == 0) return 0;

  const int32 covered = index_at(params.groups.offsets, rules.groups - 1);
  int32 first_bad = covered;
  const uint32 threads = params.sweep.block_threads;
  for_each_position<8>(ptx::block_index() * threads + thread, blocks * threads,
                       static_cast<uint32>(rules.extent), [&](int32 row) {
                         const int64 source = entry_at(rows, row);
                         if (source < 0 || source > rows.largest) first_bad = least(first_bad, row);
                       });
  ptx::sync_block();
  if (!ptx::any_lane(first_bad < covered)) return 0;
  if (first_bad < covered) {
    ptx::store_global(verdicts + ptx::block_index(), uint8{1});
    ptx::store_global(rules.error_word, formats::error_word(IndexError::rows, first_bad));
  }
  return covered;
}

template <int bytes>
__forceinline__ Vector<uint8, bytes> repeated(uint32 bits) {
  Vector<uint8, bytes> vector;
#pragma unroll
  for (int i = 0; i < bytes; ++i) vector.values[i] = static_cast<uint8>(bits >> i % 4 * 8);
  return vector;
}

template <Clearing clearing>
__forceinline__ void index_groups(
    const WithArrays<IndexGroupsParams, ClearedArray, greatest(clearing.count, 1)>& params) {
  for_each_item(params.sweep, [&](uint64 group) { list_strips(params, static_cast<int32>(group)); });
  const bool is_bad = has_bad_offsets(params.groups.offsets, params.groups.rules);
  for_each_index<clearing.count>([&]<int index>() {
    const ClearedArray& array = params.arrays[index];
    fill_uncovered(params, array, is_bad,
                   repeated<clearing.bytes[index]>(is_bad ? array.poison_bits : array.cleared_bits));
  });
  const int32 poisoned_rows = check_rows(params, is_bad);
  if (poisoned_rows == 0) return;
  for_each_index<clearing.count>([&]<int index>() {
    const ClearedArray& array = params.arrays[index];
    fill(array, 1, poisoned_rows, array.columns, repeated<clearing.bytes[index]>(array.poison_bits),
         ptx::thread_index() % warp_threads, warp_threads);
  });
}

}  // namespace tilemul::device
