// Arrays that own host memory, and walks over strided ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tilemul/view.hpp"

namespace tilemul::reference {

[[nodiscard]] std::int64_t element_count(const Axes& shape);

// The index, on each axis, of the element that is `position`th in row-major order.
[[nodiscard]] Axes index_at(const Axes& shape, std::int64_t position);

// The same memory seen with `shape`, by NumPy's rules: new leading axes, and axes of extent 1, repeat.
[[nodiscard]] View broadcast(const View& view, const Axes& shape);

// The part of a view that has `count` indices along one axis. A negative axis counts from the end.
template <class Void>
[[nodiscard]] BasicView<Void> slice(BasicView<Void> view, int axis, std::int64_t first, std::int64_t count) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  if (axis < 0) axis += view.shape.size();
  if (count > 0)
    view.data = static_cast<Byte*>(view.data) + first * view.strides[axis] * size_bytes(view.dtype);
  view.shape[axis] = count;
  return view;
}

// All but the last two axes.
[[nodiscard]] Axes leading(const Axes& shape);
[[nodiscard]] Axes joined(Axes axes, std::initializer_list<std::int64_t> more);
[[nodiscard]] inline std::int64_t rows_in(const Axes& shape) { return shape[shape.size() - 2]; }
[[nodiscard]] inline std::int64_t columns_in(const Axes& shape) { return shape[shape.size() - 1]; }

// Both are on the host, with one shape and dtype.
void copy_elements(const View& from, const MutableView& to);

// The elements of a host view, in row-major order.
[[nodiscard]] std::vector<double> values_of(const View& view);

// Dense and row-major.
struct HostArray {
  HostArray(DType type, const Axes& extents);
  HostArray(DType type, const Axes& extents, const std::vector<double>& values);

  [[nodiscard]] View view() const { return {bytes.data(), dtype, shape, Device::cpu()}; }
  [[nodiscard]] MutableView mutable_view() { return {bytes.data(), dtype, shape, Device::cpu()}; }

  DType dtype;
  Axes shape;
  std::vector<std::byte> bytes;
};

}  // namespace tilemul::reference
