// Non-owning views of strided arrays. Strides count elements, and may be negative or zero.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "tilemul/device.hpp"
#include "tilemul/dtype.hpp"

namespace tilemul {

inline constexpr int max_rank = 8;

// One number for each axis: a shape, or strides. More than max_rank axes are an error.
class Axes {
 public:
  Axes() = default;
  Axes(std::initializer_list<std::int64_t> values) : Axes(std::span(values.begin(), values.size())) {}
  explicit Axes(std::span<const std::int64_t> values);

  void push_back(std::int64_t value);

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }

  bool operator==(const Axes&) const = default;

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

// The strides of a dense row-major array.
[[nodiscard]] Axes contiguous_strides(const Axes& shape);

// `axes` with its last two entries exchanged. Fewer than two are an error.
[[nodiscard]] Axes swap_last_two(Axes axes);

// `data` points at the element whose indices are all zero.
template <class Void>
struct BasicView {
  BasicView(Void* first, DType type, const Axes& extents, const Axes& steps, Device where)
      : data(first), dtype(type), shape(extents), strides(steps), device(where) {}

  // A dense row-major array.
  BasicView(Void* first, DType type, const Axes& extents, Device where)
      : BasicView(first, type, extents, contiguous_strides(extents), where) {}

  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other)  // NOLINT(google-explicit-constructor)
      : BasicView(other.data, other.dtype, other.shape, other.strides, other.device) {}

  // The same memory with the last two axes exchanged.
  [[nodiscard]] BasicView transposed() const {
    return {data, dtype, swap_last_two(shape), swap_last_two(strides), device};
  }

  Void* data;
  DType dtype;
  Axes shape;
  Axes strides;
  Device device;
};

using View = BasicView<const void>;
using MutableView = BasicView<void>;

}  // namespace tilemul
