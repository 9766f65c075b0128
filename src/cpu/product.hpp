// The unit of work: equal matrices of a batch, one problem of a list, or one group.
#pragma once

#include <algorithm>

#include "cpu/schedule.hpp"

namespace tilemul::cpu {

struct Range {
  std::int64_t first;
  std::int64_t count;

  [[nodiscard]] std::int64_t end() const { return first + count; }
  // At most `most`, from `offset` on.
  [[nodiscard]] Range part(std::int64_t offset, std::int64_t most) const {
    return {first + offset, std::clamp<std::int64_t>(count - offset, 0, most)};
  }
};

// The ranges are oriented as the schedule's problem is, and the arguments as the caller gave them.
struct Product {
  const Schedule* schedule;
  Slots slots;
  Range batches;
  Range rows;
  Range columns;
  Range depth;
  bool is_gap;  // No group covers it, so it is set to zero.
  Tiling tiling;
  double task_cycles;
  std::int64_t first_task;
  std::byte* partials;  // Of the epilogue's reductions.

  [[nodiscard]] std::int64_t tiles() const {
    return batches.count * divide_up(rows.count, tiling.rows) * divide_up(columns.count, tiling.columns);
  }
};

// One matrix of a batch. Strides and the offset are in bytes.
template <class Byte>
struct Matrix {
  Byte* data;
  DType dtype;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int64_t up_offset;
};

template <class Byte>
[[nodiscard]] Matrix<Byte> matrix_of(const Problem& problem, const Layout& layout, Byte* data,
                                     std::int64_t batch) {
  const std::int64_t size = size_bytes(layout.dtype);
  for (int axis = problem.batch_axes - 1; axis >= 0 && batch > 0; --axis) {
    data += batch % problem.batch_shape[axis] * layout.batch_strides[axis] * size;
    batch /= problem.batch_shape[axis];
  }
  return {data, layout.dtype, layout.row_stride * size, layout.column_stride * size, layout.up_offset * size};
}

[[nodiscard]] inline std::int64_t index_at(const void* array, IndexLayout layout, std::int64_t position) {
  if (layout.dtype == DType::int64) return static_cast<const std::int64_t*>(array)[position * layout.stride];
  return static_cast<const std::int32_t*>(array)[position * layout.stride];
}

}  // namespace tilemul::cpu
