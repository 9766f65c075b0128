// Finds bad offsets and counts, and poisons the result that depends on them. Each warp reads them all for
// itself, so the whole grid agrees without a barrier.
#pragma once

#include "cuda/common/device/element.cuh"
#include "cuda/ptx/thread.cuh"
#include "formats/host_device/index_error.hpp"

namespace tilemul::device {

using formats::IndexError;

// The whole entry, unclamped. It has no branch, so that several can be in flight.
__forceinline__ int64 entry_at(const Indices& indices, int32 position) {
  const int32* const entry = indices.data + position * indices.stride;
  const int32 low = ptx::load_global(entry);
  const int32 high = ptx::load_global(entry + (indices.is_int64 ? 1 : 0));
  return int64{indices.is_int64 ? high : low >> 31} << 32 | static_cast<uint32>(low);
}

constexpr bool is_in_range(const Indices& indices, int64 entry) {
  return static_cast<uint64>(entry) <= static_cast<uint64>(indices.largest);
}

// Visits every `step`-th position below `count`, a batch at a time so that the loads overlap. Where a batch
// runs past the end, it visits the last position again.
template <int batch, class Visit>
__forceinline__ void for_each_position(uint32 first, uint32 step, uint32 count, Visit visit) {
#pragma unroll 1
  for (; first < count; first += batch * step) {
#pragma unroll
    for (int i = 0; i < batch; ++i) visit(static_cast<int32>(least(first + i * step, count - 1)));
  }
}

// All lanes must call it.
__forceinline__ bool has_bad_offsets(const Indices& offsets, const OffsetRules& rules) {
  uint64 found = 0;
  for_each_position<4>(ptx::thread_index() % warp_threads, warp_threads, rules.groups, [&](int32 group) {
    const int64 end = entry_at(offsets, group);
    const int64 previous_end = entry_at(offsets, greatest(group - 1, 0));
    const int64 start = rules.are_counts || group == 0 ? 0 : greatest(previous_end, int64{0});
    const IndexError out_of_range = rules.are_counts ? IndexError::counts : IndexError::offsets_range;
    const IndexError error = end < 0 || end > rules.extent       ? out_of_range
                             : end < start                       ? IndexError::offsets_order
                             : end - start > rules.longest_group ? IndexError::offsets_length
                                                                 : IndexError::none;
    if (found == 0 && error != IndexError::none) found = formats::error_word(error, group);
  });
  if (!ptx::any_lane(found != 0)) return false;
  if (found != 0 && ptx::block_index() == 0 && ptx::thread_index() < warp_threads)
    ptx::store_global(rules.error_word, found);
  return true;
}

// Thread `thread` of `threads` stores its share of the elements.
template <class T>
__forceinline__ void fill(const Strided& array, int64 batches, int64 rows, int64 columns, T value,
                          int64 thread, int64 threads) {
#pragma unroll 1
  for (int64 item = thread; item < batches * rows * columns; item += threads) {
    const int64 line = item / columns;
    ptx::store_global(static_cast<T*>(array.data) + line / rows * array.inner_batch_stride +
                          line % rows * array.row_stride + item % columns * array.column_stride,
                      value);
  }
}

// For the first `block_threads` of every block.
template <DType element>
__forceinline__ void poison(const Strided& array, int64 batches, int64 rows, int64 columns,
                            uint32 block_threads) {
  constexpr auto bits = static_cast<BitsOf<element>>(formats::poison_bits(element) * 0x100000001ULL);
  fill(array, batches, rows, columns, bits, int64{ptx::block_index()} * block_threads + ptx::thread_index(),
       int64{ptx::block_count()} * block_threads);
}

// A multiply with a ragged K may have no kernel before it, and so does this for itself. fold.cuh sees to the
// reductions. `work_is_swapped` and `arrays_are_swapped` say whose rows run along N.
template <EpilogueConfig config, bool work_is_swapped, bool arrays_are_swapped>
__forceinline__ void poison_groups(const WorkPlan& work, const EpilogueArray* arrays, uint32 block_threads) {
  const int32 m = work_is_swapped ? work.columns : work.rows;
  const int32 n = work_is_swapped ? work.rows : work.columns;
  const auto poison_array = [&]<DType element>(const Strided& array, int32 along_m, int32 along_n) {
    poison<element>(array, work.order.inner_batches.value(), arrays_are_swapped ? along_n : along_m,
                    arrays_are_swapped ? along_m : along_n, block_threads);
  };
  for_each_index<config.result_count>([&]<int index>() {
    constexpr EpilogueOutput result = config.results[index];
    if constexpr (!result.is_reduction()) {
      Strided array = arrays[result.array];
#pragma unroll
      for (int half = 0; half < result.halves(); ++half) {
        poison_array.template operator()<result.element>(array, m, n);
        array.data = static_cast<BitsOf<result.element>*>(array.data) + array.up_offset;
      }
    }
    if constexpr (result.is_quantized()) {
      poison_array.template operator()<result.scale>(arrays[result.array + 1], (m - 1) / result.block_m + 1,
                                                     (n - 1) / result.block_n + 1);
    }
  });
}

}  // namespace tilemul::device
