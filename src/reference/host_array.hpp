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
