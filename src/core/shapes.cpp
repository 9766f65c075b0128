// The shape of a @ b.
#include "core/shapes.hpp"

#include <algorithm>

#include "core/checks.hpp"
#include "core/group_axes.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

void check_factor_shape(const char* subject, const Axes& shape) {
  if (shape.size() == 0) {
    fail(ErrorCode::invalid_argument, subject,
         " has no axes, but must be a vector or a matrix; to scale, use alpha");
  }
  check_shape(subject, shape);
}

// Axes that an array lacks have extent 1.
std::int64_t from_end(const Axes& shape, int place) {
  return place <= shape.size() ? shape[shape.size() - place] : 1;
}

using Form = Grouping::Form;

std::optional<Form> form_of(const Axes& a, const Axes& b, const Groups& groups) {
  if (groups.offsets && groups.counts) {
    fail(ErrorCode::invalid_argument, "both offsets and counts are given; pass one of them");
  }
  if (groups.offsets) {
    if (a.size() == 2 && b.size() == 3) return Form::ragged_m;
    if (a.size() == 3 && b.size() == 2) return Form::ragged_n;
    if (a.size() == 2 && b.size() == 2) return Form::ragged_k;
  } else if (a.size() == 3 && b.size() == 3) {
    return groups.counts ? std::optional(Form::masked) : std::nullopt;
  }
  fail(ErrorCode::invalid_argument, "a has shape ", axes_text(a), " and b has shape ", axes_text(b), ", but ",
       groups.offsets
           ? "with offsets they must be [T, K] and [G, K, N], [G, M, K] and [K, T], or [M, T] and [T, N]"
       : groups.counts ? "with counts they must be [G, M, K] and [G, K, N]"
                       : "without offsets they must be [G, M, K] and [G, K, N]");
}

std::int64_t vector_extent(const char* subject, const View& view) {
  if (view.shape.size() != 1 || view.shape[0] < 0) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(view.shape),
         ", but must be a vector");
  }
  return view.shape[0];
}

std::int64_t group_count(const Axes& a, const Axes& b, const Groups& groups) {
  const std::optional<View>& indices = groups.counts ? groups.counts : groups.offsets;
  const char* const source = !indices ? "a" : groups.counts ? "counts" : "offsets";
  const std::int64_t count = indices ? vector_extent(source, *indices) : a[0];
  const auto check = [&](const char* subject, const Axes& shape) {
    if (shape.size() == 3 && shape[0] != count) {
      fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape), ", and so ", shape[0],
           " groups, but ", source, " has ", count, "; give both one entry for each group");
    }
  };
  check("a", a);
  check("b", b);
  return count;
}

}  // namespace

void check_shape(ArrayName subject, const Axes& shape) {
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape),
         ", but no extent may be negative");
  }
}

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

ProductShape product_shape(const Axes& a, const Axes& b, const Groups& groups) {
  const std::optional<Form> form = form_of(a, b, groups);
  const std::int64_t count = group_count(a, b, groups);
  const bool gathers_b = groups.rows && form == Form::ragged_k;
  if (gathers_b) {
    check_factor_shape("b", b);
    if (const std::int64_t rows = vector_extent("rows", *groups.rows); rows != a[1]) {
      fail(ErrorCode::invalid_argument, "rows has ", rows, " entries, but a has shape ", axes_text(a),
           "; along a ragged K, name a row of b for each column of a");
    }
  }
  ProductShape shape = product_shape(a, gathers_b ? Axes{a[1], b[1]} : b);
  shape.batch = {count};
  shape.form = form;
  if (groups.rows && !gathers_b) {
    if (form != Form::ragged_m) {
      fail(ErrorCode::invalid_argument,
           "rows is given, but only a ragged M, [T, K] x [G, K, N] with offsets, or a ragged K, "
           "[M, T] x [T, N], can gather rows; leave it out");
    }
    shape.m = vector_extent("rows", *groups.rows);
  }
  return shape;
}

Axes ProductShape::axes(Activation activation) const {
  const bool gated = is_gated(activation);
  if (gated && form == Form::ragged_n) {
    fail(ErrorCode::invalid_argument, "activation '", name(activation),
         "' pairs columns, which a ragged N gives to different groups; use one that is not gated");
  }
  if (gated && n % 2 != 0) {
    fail(ErrorCode::invalid_argument, "activation '", name(activation),
         "' pairs gate columns with up columns, so N must be even, but it is ", n);
  }
  Axes shape = !form || batched_arrays(*form).out ? batch : Axes();
  if (has_rows) shape.push_back(m);
  if (has_columns) shape.push_back(gated ? n / 2 : n);
  return shape;
}

Operand weight_as_b(const Operand& x, const Operand& w, bool is_grouped) {
  const Axes x_shape = x.shape();
  const Axes w_shape = w.shape();
  if (is_grouped && w_shape.size() != 3) {
    fail(ErrorCode::invalid_argument, "w has shape ", axes_text(w_shape),
         ", but must be [G, N, K]; for a ragged N or K, use grouped_matmul()");
  }
  if (x_shape.size() == 0 || w_shape.size() == 0 || columns_of(x_shape) != columns_of(w_shape)) {
    fail(ErrorCode::invalid_argument, "x has shape ", axes_text(x_shape), " and w has shape ",
         axes_text(w_shape), ", but both must end in K; for ",
         is_grouped ? "weights of shape [G, K, N], use grouped_matmul()"
                    : "a weight of shape [K, N], use matmul()");
  }
  return w_shape.size() > 1 ? w.transposed() : w;
}

Axes result_shape(const Axes& a, const Axes& b, Activation activation) {
  return product_shape(a, b).axes(activation);
}

Axes result_shape(const Axes& a, const Axes& b, const Groups& groups, Activation activation) {
  return product_shape(a, b, groups).axes(activation);
}

}  // namespace tilemul
