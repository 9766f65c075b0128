// a @ b before any epilogue, with the error that is allowed in each sum.
#pragma once

#include <vector>

#include "reference/expand.hpp"
#include "reference/tolerance.hpp"

namespace tilemul::reference {

// The sums of one batch or group.
struct Region {
  std::int64_t group = 0;   // Or the batch, in row-major order.
  std::int64_t matrix = 0;  // Which of the result's matrices it lies in.
  std::int64_t first_row = 0;
  std::int64_t first_column = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<double> sums{};
  std::vector<double> errors{};
};

struct Product {
  Axes batch;  // The groups, for a grouped multiply.
  std::int64_t m = 0;
  std::int64_t n = 0;
  bool has_rows = true;  // False if a is a vector.
  bool has_columns = true;
  int ragged_axis = 0;  // -2 or -1 if the groups share one matrix.
  std::vector<Region> regions{};
};

[[nodiscard]] Product product_of(const Matrix& a, const Matrix& b, const Tolerance& tolerance);

// Every view is on the host.
[[nodiscard]] Product product_of(Call call, const Tolerance& tolerance);

}  // namespace tilemul::reference
