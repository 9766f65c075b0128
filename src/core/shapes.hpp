// The shape of a @ b: by NumPy's rules, or by the forms of groups.hpp.
#pragma once

#include <optional>

#include "tilemul/problem.hpp"

namespace tilemul {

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

}  // namespace tilemul
