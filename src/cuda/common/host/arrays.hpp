// A problem's arrays, with their strides along the axes of the result.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/common/device/interface.cuh"
#include "formats/matrix.hpp"
#include "tilemul/problem.hpp"

namespace tilemul::cuda {

// Numbers for each axis of the result: the batch axes, aligned to the right, then m and n. A launch covers
// the last four; the host loops over the others.
using ResultAxes = std::array<std::int64_t, max_batch_axes + 2>;
inline constexpr std::size_t outer_batch_axis = max_batch_axes - 2;
inline constexpr std::size_t inner_batch_axis = max_batch_axes - 1;
inline constexpr std::size_t m_axis = max_batch_axes;
inline constexpr std::size_t n_axis = max_batch_axes + 1;

// An array's strides, in elements.
struct Array {
  DType element{};
  ResultAxes strides{};
  std::int64_t k_stride = 0;
  std::int64_t up_offset = 0;
  int alignment_bytes = 1;

  bool operator==(const Array&) const = default;
};

// Scales or zero points. The strides step from block to block.
struct ScaleArray {
  Array array;
  std::size_t axis = m_axis;
  std::int64_t block_lines = whole_axis;  // Along `axis`.
  std::int64_t block_depth = whole_axis;
  std::int64_t depth_blocks = 1;

  bool operator==(const ScaleArray&) const = default;
};

[[nodiscard]] ResultAxes extents_of(const Problem& problem);

// For an array of the result's shape.
[[nodiscard]] Array array_of(const Problem& problem, const Layout& layout);

// For one that has K and `axis`.
[[nodiscard]] Array array_along(const Problem& problem, const Layout& layout, std::size_t axis);

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
};

// Whether its lines run along `inner` and start on units, with strides that TMA could also take.
[[nodiscard]] bool has_aligned_lines(const Array& array, Axis inner, Axis outer);

}  // namespace tilemul::cuda
