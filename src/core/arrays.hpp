// The arrays of a Problem, one by one.
#pragma once

#include "core/footprint.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {

// One of a problem's arrays.
struct ProblemArray {
  const char* name;
  const Layout* layout;  // Null if the problem has no such array.
  std::int64_t rows;
  std::int64_t columns;
  const void* data;

  [[nodiscard]] bool has_elements() const { return layout != nullptr && rows > 0 && columns > 0; }
};

// a, b, c, bias and, last, out.
[[nodiscard]] inline std::array<ProblemArray, 5> operands_of(const Problem& problem,
                                                             const Arguments& arguments = {}) {
  const std::int64_t m = problem.m;
  const std::int64_t n = problem.n;
  return {{{"a", &problem.a, m, problem.k, arguments.a},
           {"b", &problem.b, problem.k, n, arguments.b},
           {"c", problem.c ? &*problem.c : nullptr, m, n, arguments.c},
           {"bias", problem.bias ? &*problem.bias : nullptr, m, n, arguments.bias},
           {"out", &problem.out, m, n, arguments.out}}};
}

// For an operand that has elements.
[[nodiscard]] inline Footprint footprint_of(const Problem& problem, const ProblemArray& operand) {
  const Layout& layout = *operand.layout;
  Footprint footprint(operand.data, size_bytes(layout.dtype));
  for (std::size_t axis = 0; axis < static_cast<std::size_t>(problem.batch_axes); ++axis) {
    footprint.add_axis(problem.batch_shape[axis], layout.batch_strides[axis]);
  }
  footprint.add_axis(operand.rows, layout.row_stride);
  footprint.add_axis(operand.columns, layout.column_stride);
  if (layout.up_offset != 0) footprint.add_axis(2, layout.up_offset);
  return footprint;
}

}  // namespace tilemul
