// NumPy's rules for the shape of a @ b.
#include "core/shapes.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {
namespace {

void check_factor_shape(const char* subject, const Axes& shape) {
  if (shape.size() == 0) {
    fail(ErrorCode::invalid_argument, subject,
         " has no axes, but must be a vector or a matrix; to scale, use alpha");
  }
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape),
         ", but no extent may be negative");
  }
}

// Axes that an array lacks have extent 1.
std::int64_t from_end(const Axes& shape, int place) {
  return place <= shape.size() ? shape[shape.size() - place] : 1;
}

}  // namespace

ProductShape product_shape(const Axes& a, const Axes& b) {
  check_factor_shape("a", a);
  check_factor_shape("b", b);
  ProductShape shape;
  shape.has_rows = a.size() > 1;
  shape.has_columns = b.size() > 1;
  shape.m = from_end(a, 2);
  shape.n = shape.has_columns ? from_end(b, 1) : 1;
  shape.k = from_end(a, 1);
  if (const std::int64_t b_rows = from_end(b, shape.has_columns ? 2 : 1); b_rows != shape.k) {
    fail(ErrorCode::invalid_argument, "a has shape ", axes_text(a), " and b has shape ", axes_text(b),
         ", but the columns of a (", shape.k, ") must equal the rows of b (", b_rows, ")",
         from_end(b, 1) == shape.k ? "; transpose b, or use linear()" : "");
  }
  for (int place = std::max(a.size(), b.size()); place > 2; --place) {
    const std::int64_t of_a = from_end(a, place);
    const std::int64_t of_b = from_end(b, place);
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      fail(ErrorCode::invalid_argument, "a has shape ", axes_text(a), " and b has shape ", axes_text(b),
           ", whose batch axes do not broadcast: ", of_a, " and ", of_b, " must be equal, or one of them 1");
    }
    shape.batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return shape;
}

Axes ProductShape::axes(Activation activation) const {
  const bool gated = is_gated(activation);
  if (gated && n % 2 != 0) {
    fail(ErrorCode::invalid_argument, "activation '", name(activation),
         "' pairs gate columns with up columns, so N must be even, but it is ", n);
  }
  Axes shape = batch;
  if (has_rows) shape.push_back(m);
  if (has_columns) shape.push_back(gated ? n / 2 : n);
  return shape;
}

Axes result_shape(const Axes& a, const Axes& b, Activation activation) {
  return product_shape(a, b).axes(activation);
}

}  // namespace tilemul
