#include "cpu/method.hpp"

#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace tilemul::cpu {
namespace {

// Rough figures, which need only put the methods in order.
constexpr double cycles_per_gathered_element = 2.5;
constexpr double cycles_per_new_stream = 120;
constexpr double cycles_per_padded_run = 12;
constexpr double cycles_per_result_row = 15;
constexpr double cycles_per_lane_sum = 9;
constexpr double cycles_per_tile = 200;
constexpr double packed_bytes_per_cycle = 6;
constexpr double streamed_bytes_per_cycle = 16;  // Only the part that does not hide behind the arithmetic.
constexpr double transposing_factor = 1.5;
constexpr double rows_factor = 1.15;
constexpr double dots_factor = 1.1;

// For one element. The packed form lies along the axis with `along_stride`.
double packing_cycles(DType dtype, std::int64_t along_stride, std::int64_t across_stride) {
  const double copying = size_bytes(dtype) / packed_bytes_per_cycle;
  if (along_stride == 1) return copying;
  return across_stride == 1 ? transposing_factor * copying : cycles_per_gathered_element;
}

// Kernel time, and the reading of B, for one step along K.
double step_cycles(const Problem& problem, const KernelSet& kernels, Path path, std::int64_t rows,
                   std::int64_t columns) {
  const Layout& b = problem.b;
  if (path == Path::packed) {
    const auto products = static_cast<double>(round_up(rows, kernels.word_multiple) *
                                              round_up(columns, kernels.sizes.micro_columns));
    return products / kernels.sizes.products_per_cycle +
           static_cast<double>(columns) * packing_cycles(b.dtype, b.column_stride, b.row_stride);
  }
  const DirectKernel& direct = path == Path::rows ? kernels.rows : kernels.dots;
  const auto products = static_cast<double>(rows * round_up(columns, direct.columns));
  // A tile that takes only part of each row of B starts a new stream for every row.
  const double run_cycles = (columns < problem.n ? cycles_per_new_stream : 0) +
                            (columns % direct.columns != 0 ? cycles_per_padded_run : 0);
  return (path == Path::rows ? rows_factor : dots_factor) * products / direct.products_per_cycle +
         static_cast<double>(columns * size_bytes(b.dtype)) / streamed_bytes_per_cycle +
         (path == Path::rows ? run_cycles : 0);
}

}  // namespace

std::string kernel_name(std::string_view isa, Method method) {
  constexpr std::array paths{"_packed", "_rows", "_dots"};
  return concat("cpu_", isa, paths[static_cast<std::size_t>(method.path)], method.swapped ? "_swapped" : "");
}

Problem oriented(Problem problem, Method method) {
  if (!method.swapped) return problem;
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  const auto transpose = [](Layout& layout) { std::swap(layout.row_stride, layout.column_stride); };
  transpose(problem.a);
  transpose(problem.b);
  transpose(problem.out);
  if (problem.c) transpose(*problem.c);
  if (problem.bias) transpose(*problem.bias);
  return problem;
}

std::string_view objection(const Request& request, const KernelSet& kernels, Method method) {
  if (method.swapped && is_gated(request.problem.activation)) {
    return "a gated activation pairs columns, so the operands cannot be swapped";
  }
  if (method.path == Path::packed) return {};
  const Layout b = oriented(request.problem, method).b;
  if ((method.path == Path::rows ? b.column_stride : b.row_stride) != 1) {
    return "the operand that it reads in place is not contiguous along the axis that it needs";
  }
  const bool same_bits = is_integer(b.dtype) || (method.path == Path::rows && kernels.rows_match_packed);
  if (request.reduction == Reduction::batch_invariant && !same_bits) {
    return "it adds in another order than the packed kernel, which \"batch_invariant\" forbids";
  }
  return {};
}

double tile_cycles(const Problem& problem, const KernelSet& kernels, Path path, std::int64_t rows,
                   std::int64_t columns) {
  const std::int64_t b_columns = is_gated(problem.activation) ? 2 * columns : columns;
  const std::int64_t line_depth = cache_line_bytes / size_bytes(problem.b.dtype);
  const auto depth = static_cast<double>(path == Path::dots ? round_up(problem.k, line_depth) : problem.k);
  const double packing_a = packing_cycles(problem.a.dtype, problem.a.column_stride, problem.a.row_stride);
  const double per_result = (problem.out.column_stride == 1 ? 1.0 / static_cast<double>(kernels.lanes)
                                                            : cycles_per_gathered_element) +
                            (path == Path::dots ? cycles_per_lane_sum : 0);
  return cycles_per_tile + depth * step_cycles(problem, kernels, path, rows, b_columns) +
         static_cast<double>(rows) *
             (depth * packing_a + cycles_per_result_row + static_cast<double>(b_columns) * per_result);
}

double total_cycles(const Problem& problem, const KernelSet& kernels, Path path) {
  const std::int64_t extent = kernels.sizes.tile_extent;
  const std::int64_t row_tiles = divide_up(problem.m, path == Path::packed ? extent : direct_tile_rows);
  const std::int64_t column_tiles = path == Path::packed ? divide_up(problem.n, extent) : 1;
  return static_cast<double>(problem.batch_count() * row_tiles * column_tiles) *
         tile_cycles(problem, kernels, path, divide_up(problem.m, row_tiles),
                     divide_up(problem.n, column_tiles));
}

}  // namespace tilemul::cpu
