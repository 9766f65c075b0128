// Shapes and strides.
#include "tilemul/view.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"

namespace tilemul {

Axes::Axes(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Axes::push_back(std::int64_t value) {
  if (size_ == max_rank) {
    fail(ErrorCode::invalid_argument, "an array may have at most ", max_rank,
         " axes; merge its leading axes");
  }
  (*this)[size_++] = value;
}

Axes contiguous_strides(const Axes& shape) {
  Axes strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[axis], 1), &stride)) {
      fail(ErrorCode::invalid_argument, "shape ", axes_text(shape), " is too large to count in 64 bits");
    }
  }
  return strides;
}

Axes swap_last_two(Axes axes) {
  if (axes.size() < 2) {
    fail(ErrorCode::invalid_argument, "a transpose needs two axes, but the array has ", axes.size());
  }
  std::swap(axes[axes.size() - 2], axes[axes.size() - 1]);
  return axes;
}

}  // namespace tilemul
