// The shape of a @ b: by NumPy's rules, or by the forms of groups.hpp.
#pragma once

#include <optional>

#include "tilemul/problem.hpp"

namespace tilemul {

// Of a shape that has those axes.
[[nodiscard]] inline std::int64_t rows_of(const Axes& shape) { return shape[shape.size() - 2]; }
[[nodiscard]] inline std::int64_t columns_of(const Axes& shape) { return shape[shape.size() - 1]; }
[[nodiscard]] inline Axes with_columns(Axes shape, std::int64_t columns) {
  shape[shape.size() - 1] = columns;
  return shape;
}

struct ProductShape {
  Axes batch;
  std::int64_t m = 1;
  std::int64_t n = 1;  // Before any gating.
  std::int64_t k = 0;
  bool has_rows = true;                  // Not if a is a vector.
  bool has_columns = true;               // Not if b is a vector.
  std::optional<Grouping::Form> form{};  // If there is one, `batch` is the groups.

  // The shape that the caller sees: of a @ b itself, or of what an activation makes of it.
  [[nodiscard]] Axes axes(Activation activation = Activation::none) const;
};

[[nodiscard]] ProductShape product_shape(const Axes& a, const Axes& b);
[[nodiscard]] ProductShape product_shape(const Axes& a, const Axes& b, const Groups& groups);

// The b of linear() or of grouped_linear(), whose weights end in K as x does.
[[nodiscard]] Operand weight_as_b(const Operand& x, const Operand& w, bool is_grouped);

}  // namespace tilemul
