// What the library itself needs to know of a Problem.
#pragma once

#include <cstdint>
#include <string>

#include "core/footprint.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {

// Leaves room to round K up to any tile in 32 bits.
inline constexpr std::int64_t max_k = (std::int64_t{1} << 31) - (1 << 16);
inline constexpr int max_alignment_bytes = 16;

[[nodiscard]] inline bool has_empty_result(const Problem& problem) {
  return problem.m == 0 || problem.n == 0 || problem.batch_count() == 0;
}

// One of a problem's arrays.
struct Operand {
  const char* name;
  const Layout* layout;  // Null if the problem has no such array.
  std::int64_t rows;
  std::int64_t columns;
  const void* data;

  [[nodiscard]] bool has_elements() const { return layout != nullptr && rows > 0 && columns > 0; }
};

// a, b, c, bias and, last, out.
[[nodiscard]] inline std::array<Operand, 5> operands_of(const Problem& problem,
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
[[nodiscard]] inline Footprint footprint_of(const Problem& problem, const Operand& operand) {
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

// Merges batch axes with each other, and into m, wherever every array's strides allow.
void merge_batch_axes(Problem& problem);

// One line, for logs, errors and explain().
[[nodiscard]] std::string problem_text(const Problem& problem);

}  // namespace tilemul
