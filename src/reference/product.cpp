// Every operand is first expanded to dense doubles. Sums of int8 products stay below 2^53, so they are exact.
#include "reference/product.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "reference/host_array.hpp"

namespace tilemul::reference {
namespace {

// A vector on the left is one row, and on the right one column.
View as_row(const View& v) { return {v.data, v.dtype, {1, v.shape[0]}, {0, v.strides[0]}, v.device}; }

Axes batch_shape(const Axes& a, const Axes& b) {
  Axes batch;
  for (int from_end = std::max(a.size(), b.size()); from_end > 2; --from_end) {
    const std::int64_t of_a = from_end <= a.size() ? a[a.size() - from_end] : 1;
    const std::int64_t of_b = from_end <= b.size() ? b[b.size() - from_end] : 1;
    batch.push_back(of_a == 1 ? of_b : of_a);
  }
  return batch;
}

// Adds a row of a, times b, to a row of sums. Four terms at a time, to spare loads and stores.
void accumulate_row(const double* a, const double* b, std::int64_t k, std::int64_t n, double* sums) {
  for (; k >= 4; k -= 4, a += 4, b += 4 * n) {
    const std::array left{a[0], a[1], a[2], a[3]};
    for (std::int64_t j = 0; j < n; ++j) {
      sums[j] += left[0] * b[j] + left[1] * b[n + j] + left[2] * b[2 * n + j] + left[3] * b[3 * n + j];
    }
  }
  for (; k > 0; --k, ++a, b += n) {
    for (std::int64_t j = 0; j < n; ++j) sums[j] += *a * b[j];
  }
}

// An entry that no group covers may be out of range.
Matrix gathered(const Matrix& source, const View& rows) {
  const std::int64_t columns = columns_in(source.shape);
  Matrix matrix{{rows.shape[0], columns},
                std::vector<double>(static_cast<std::size_t>(rows.shape[0] * columns))};
  auto target = matrix.values.begin();
  for (const double entry : values_of(rows)) {
    const auto row = static_cast<std::int64_t>(entry);
    if (row >= 0 && row < rows_in(source.shape))
      std::copy_n(source.values.begin() + row * columns, columns, target);
    target += columns;
  }
  return matrix;
}

}  // namespace

Product product_of(const Matrix& a_matrix, const Matrix& b_matrix, const Tolerance& tolerance) {
  const bool a_is_vector = a_matrix.shape.size() == 1;
  const bool b_is_vector = b_matrix.shape.size() == 1;
  const View a = a_is_vector ? as_row(a_matrix.view()) : a_matrix.view();
  const View b = b_is_vector ? as_row(b_matrix.view()).transposed() : b_matrix.view();
  const Axes batch = batch_shape(a.shape, b.shape);
  const std::int64_t m = rows_in(a.shape);
  const std::int64_t k = columns_in(a.shape);
  const std::int64_t n = columns_in(b.shape);
  std::vector<double> left = values_of(broadcast(a, joined(batch, {m, k})));
  std::vector<double> right = values_of(broadcast(b, joined(batch, {k, n})));

  const auto left_times_right = [&](std::int64_t matrix, bool is_zero) {
    std::vector<double> sums(static_cast<std::size_t>(m * n));
    for (std::int64_t row = 0; row < m && !is_zero; ++row) {
      accumulate_row(left.data() + (matrix * m + row) * k, right.data() + matrix * k * n, k, n,
                     sums.data() + row * n);
    }
    return sums;
  };
  Product product{.batch = batch, .m = m, .n = n, .has_rows = !a_is_vector, .has_columns = !b_is_vector};
  for (std::int64_t matrix = 0; matrix < element_count(batch); ++matrix) {
    product.regions.push_back({.group = matrix,
                               .matrix = matrix,
                               .rows = m,
                               .columns = n,
                               .sums = left_times_right(matrix, false)});
  }
  const double share = tolerance.share(k);
  for (double& value : left) value = share * std::max(std::abs(value), tolerance.least_magnitude(Side::a));
  for (double& value : right) value = std::max(std::abs(value), tolerance.least_magnitude(Side::b));
  for (Region& region : product.regions) region.errors = left_times_right(region.matrix, share == 0);
  return product;
}

Product product_of(Call call, const Tolerance& tolerance) {
  if (!call.groups) return product_of(expand(call.a), expand(call.b), tolerance);
  Groups& groups = *call.groups;
  const Form form = form_of(call);
  // A group may start inside a block of scales, except along K. So operands are expanded before they are cut.
  Matrix a;
  Matrix b;
  if (form != Form::ragged_k) {
    a = groups.rows ? gathered(expand(call.a), *groups.rows) : expand(call.a);
    b = expand(call.b);
    call.a = a.view();
    call.b = b.view();
  } else if (groups.rows) {
    b = gathered(expand(call.b), *groups.rows);
    call.b = b.view();
  }
  groups.rows.reset();
  const Axes shape = grouped_product_shape(call);
  const std::optional<View>& ends = groups.offsets ? groups.offsets : groups.counts;
  const std::vector<Share> shares = divide(call, ends ? values_of(*ends) : std::vector<double>());
  Product product{.batch = {std::ssize(shares)}, .m = rows_in(shape), .n = columns_in(shape)};
  if (shape.size() == 2) product.ragged_axis = form == Form::ragged_m ? -2 : -1;
  for (const Share& share : shares) {
    Region region = std::move(product_of(share.call, tolerance).regions.at(0));
    region.group = std::ssize(product.regions);
    region.matrix = product.ragged_axis == 0 ? region.group : 0;
    region.first_row = share.first_row - region.matrix * product.m;
    region.first_column = share.first_column;
    product.regions.push_back(std::move(region));
  }
  return product;
}

}  // namespace tilemul::reference
