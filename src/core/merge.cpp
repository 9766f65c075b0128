// Fewer, longer axes make fuller tiles. Batches are independent, so any two axes may merge, adjacent or not.
// The rows are one more such axis, along which b stands still.
#include <algorithm>
#include <utility>

#include "core/problem.hpp"

namespace tilemul {
namespace {

constexpr std::size_t array_count = 5;
constexpr std::size_t b_index = 0;

struct Axis {
  std::int64_t extent = 1;
  std::array<std::int64_t, array_count> strides{};
};

bool continues(const Axis& outer, const Axis& inner) {
  for (std::size_t i = 0; i < array_count; ++i) {
    std::int64_t next = 0;
    if (__builtin_mul_overflow(inner.strides[i], inner.extent, &next) || next != outer.strides[i])
      return false;
  }
  return true;
}

// On success `other` is left with an extent of 1.
bool absorb(Axis& kept, Axis& other) {
  if (kept.extent == 1 || other.extent == 1) return false;
  if (continues(kept, other)) {
    kept.strides = other.strides;
  } else if (!continues(other, kept)) {
    return false;
  }
  kept.extent *= other.extent;
  other = {};
  return true;
}

// The last axis is the rows.
void merge(std::span<Axis> axes) {
  for (bool merged = true; merged;) {
    merged = false;
    for (std::size_t inner = axes.size(); inner-- > 1;) {
      for (std::size_t outer = inner; outer-- > 0;) merged |= absorb(axes[inner], axes[outer]);
    }
  }
  // A single row gives its place to the longest axis that shares one b.
  if (axes.back().extent == 1) {
    const auto rows_offered = [](const Axis& axis) { return axis.strides[b_index] == 0 ? axis.extent : 0; };
    std::swap(axes.back(), *std::ranges::max_element(axes, {}, rows_offered));
  }
}

}  // namespace

void merge_batch_axes(Problem& problem) {
  if (problem.batch_axes == 0) return;
  Layout absent;
  const std::array<Layout*, array_count> layouts = {&problem.b, &problem.a, &problem.out,
                                                    problem.c ? &*problem.c : &absent,
                                                    problem.bias ? &*problem.bias : &absent};
  const auto count = static_cast<std::size_t>(problem.batch_axes);

  std::array<Axis, max_batch_axes + 1> axes;
  Axis& rows = axes[count];
  rows.extent = problem.m;
  for (std::size_t axis = 0; axis < count; ++axis)
    axes[axis].extent = std::exchange(problem.batch_shape[axis], 1);
  for (std::size_t i = 0; i < array_count; ++i) {
    if (i != b_index) rows.strides[i] = layouts[i]->row_stride;
    for (std::size_t axis = 0; axis < count; ++axis) {
      axes[axis].strides[i] = std::exchange(layouts[i]->batch_strides[axis], 0);
    }
  }

  merge(std::span(axes).first(count + 1));

  problem.m = rows.extent;
  for (std::size_t i = 0; i < array_count; ++i) {
    if (i != b_index) layouts[i]->row_stride = rows.strides[i];
  }
  std::size_t kept = 0;
  for (const Axis& axis : std::span(axes).first(count)) {
    if (axis.extent == 1) continue;
    for (std::size_t i = 0; i < array_count; ++i) layouts[i]->batch_strides[kept] = axis.strides[i];
    problem.batch_shape[kept++] = axis.extent;
  }
  problem.batch_axes = static_cast<int>(kept);
}

}  // namespace tilemul
