// The oracle for a few rows and columns of a product that is too large to evaluate, or to hold on the host.
#pragma once

#include <functional>

#include "reference/oracle.hpp"
#include "tilemul/problem.hpp"

namespace tilemul::reference {

// A grid of elements of one batch or group of `out`, and the way to read the arrays behind it.
struct Sample {
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;
  std::pair<std::int64_t, std::int64_t> k_range;
  // For a Layout within the problem. `half` is as for Problem::column_of_b().
  std::function<double(const Layout& array, std::int64_t row, std::int64_t column, int half)> element;
  // The same for an array of epilogue_of(problem).
  std::function<double(const EpilogueArray& array, std::int64_t row, std::int64_t column, int half)> input;
  std::function<std::int64_t(std::int64_t row)> source_row;
  // The inverse of a Packed operand's order.
  std::function<std::int64_t(std::int64_t column, std::int64_t columns)> stored_column;
  double number = 1;  // Each argument of an epilogue program that is one.
};

// For each element of the grid in row-major order, the value of each instruction of the problem's epilogue,
// for Inputs::exact. `options` gives the keywords' scalars and the reduction.
[[nodiscard]] std::vector<std::vector<Bounded>> evaluate(const Problem& problem, const Options& options,
                                                         const Sample& sample);

}  // namespace tilemul::reference
