// Scales along a ragged K that have no axis of groups. Numbering group g's blocks from start / block + g
// leaves room for all of them, with no sum over the earlier groups.
#pragma once

#include "tilemul/operand.hpp"

namespace tilemul {

// The most that start / block can be.
[[nodiscard]] constexpr std::int64_t skippable_blocks(std::int64_t k, std::int64_t block_extent) {
  return block_extent == whole_axis ? 0 : k / block_extent;
}

// The same scales with an axis of groups, where group g's start at block g. `k_axis` is 0 or 1.
template <class Void>
[[nodiscard]] BasicView<Void> by_group(const BasicView<Void>& scale, int k_axis, std::int64_t groups) {
  Axes shape{groups, scale.shape[0], scale.shape[1]};
  shape[1 + k_axis] -= groups - 1;
  return {scale.data,
          scale.dtype,
          shape,
          {scale.strides[k_axis], scale.strides[0], scale.strides[1]},
          scale.device};
}

}  // namespace tilemul
