// The shapes and strides of quantize()'s arrays. These only do arithmetic on extents, and never compare them,
// so a Shape may be Axes or a vector of a compiler's symbolic sizes.
#pragma once

#include <algorithm>
#include <utility>

#include "core/storage.hpp"
#include "tilemul/convert.hpp"

namespace tilemul::formats {

[[nodiscard]] constexpr std::int64_t at_least_one(std::int64_t extent) {
  return std::max<std::int64_t>(extent, 1);
}

// Row-major, but with the last axis moved outwards to `place`, and its stride a multiple of `unit`.
template <class Shape>
[[nodiscard]] Shape strides_of(const Shape& shape, int place, std::int64_t unit = 1) {
  const int last = static_cast<int>(shape.size()) - 1;
  Shape strides = shape;
  std::remove_cvref_t<decltype(shape[0])> span = 1;
  for (int position = last; position >= 0; --position) {
    const int axis = position == place ? last : position - int{position > place};
    strides[axis] = axis == last ? round_up(span, unit) : span;
    if (position > 0) span = strides[axis] * at_least_one(shape[axis]);
  }
  return strides;
}

// The scale's shape and strides. `groups` is the extent of the offsets, if there are any.
template <class Shape, class Extent>
[[nodiscard]] std::pair<Shape, Shape> scale_layout(Shape shape, Block block,
                                                   const std::optional<Extent>& groups, int ragged_axis,
                                                   bool is_compact, DType dtype) {
  const int last = static_cast<int>(shape.size()) - 1;
  // One more position makes the count of blocks one more than their quotient, rounded down.
  if (is_compact) shape[2 + ragged_axis] = shape[2 + ragged_axis] + 1;
  shape[last - 1] = block_count(shape[last - 1], block.rows);
  shape[last] = block_count(shape[last], block.columns);
  if (groups && is_compact) {
    shape[2 + ragged_axis] = shape[2 + ragged_axis] + *groups + -1;
    return {shape, strides_of(shape, ragged_axis == -1 ? 0 : 1)};
  }
  if (groups) {
    shape = {*groups, shape[0], shape[1]};
    shape[3 + ragged_axis] = at_least_one(shape[3 + ragged_axis]);
    return {shape, strides_of(shape, ragged_axis == -1 ? 1 : 2)};
  }
  // The leading axes continue the rows, so that a multiply can take them all as M. Each column starts on a
  // unit, which lets TMA load it.
  if (block.rows == 1) return {shape, strides_of(shape, 0, unit_bytes / size_bytes(dtype))};
  return {shape, strides_of(shape, last)};
}

// The strides of the elements. A multiply wants K contiguous.
template <class Shape>
[[nodiscard]] Shape data_strides(const Shape& shape, int ragged_axis) {
  return strides_of(shape, static_cast<int>(shape.size()) + ragged_axis);
}

}  // namespace tilemul::formats
