// Gathers the lines behind the grid, as tilemul/problem.hpp defines them, into a small dense multiply.
#include "reference/sample.hpp"

#include "core/group_axes.hpp"
#include "core/slots.h"
#include "core/storage.hpp"
#include "epilogue/presets.hpp"
#include "reference/product.hpp"

namespace tilemul::reference {
namespace {

// One column of a stored row, whose arrays are read with of_row(layout, place).
double decode(const Layout& stored, const Encoding& encoding, std::int64_t column, const auto& of_row) {
  if (encoding.storage == tilemul::Storage::packed) {
    const std::int64_t bit = code_position_bits(encoding.format, column);
    const int mask = (1 << code_bits(encoding.format)) - 1;
    const int code = (static_cast<int>(of_row(stored, bit / 8)) >> (bit % 8)) & mask;
    return value_of_code(encoding.format, encoding.zeros.has_value(), code);
  }
  // One byte of positions stands for two groups, of whose columns half are kept.
  const int kept_in_byte = 2 * kept_per_group(stored.dtype);
  const std::int64_t byte = column / (2 * kept_in_byte);
  const double codes = of_row(*encoding.positions, byte);
  for (int kept = 0; kept < kept_in_byte; ++kept) {
    if (column_of_kept(stored.dtype, &codes, kept) == column % (2 * kept_in_byte))
      return of_row(stored, byte * kept_in_byte + kept);
  }
  return 0;
}

// An element of a row of a, or of the gate or up column of b behind a column of out.
double element_of(const Problem& problem, const Sample& sample, bool is_a, std::int64_t index, int half,
                  std::int64_t step) {
  const Layout& stored = is_a ? problem.a : problem.b;
  const Encoding& encoding = is_a ? problem.a_encoding : problem.b_encoding;
  if (is_a && gathers_a(problem)) index = sample.source_row(index);
  std::int64_t outer = is_a ? index : problem.column_of_b(index, half);
  std::int64_t k = sample.k_range.first + step;
  if (!is_a && gathers_b(problem)) k = sample.source_row(k);
  std::int64_t& column = encoding.along_k ? k : outer;
  if (encoding.has_order) {
    const std::int64_t lines = is_a ? problem.m : problem.n * (problem.is_paired() ? 2 : 1);
    column = sample.stored_column(column, encoding.along_k ? problem.k : lines);
  }
  const auto at = [&](const Layout& array, std::int64_t line, std::int64_t place) {
    return is_a ? sample.element(array, line, place, half) : sample.element(array, place, line, half);
  };
  const auto of_row = [&](const Layout& array, std::int64_t place) {
    return encoding.along_k ? at(array, outer, place) : at(array, place, k);
  };
  const auto of_block = [&](const Layout& array) {
    const auto [rows, columns] = is_a ? encoding.block : encoding.block.transposed();
    const std::int64_t start = sample.k_range.first;
    const bool skips = problem.grouping && problem.grouping->skips_blocks.at(is_a ? 0 : 1);
    return at(array, rows == whole_axis ? 0 : outer / rows,
              columns == whole_axis ? 0 : (k - start) / columns + (skips ? start / columns : 0));
  };
  double value = encoding.storage == tilemul::Storage::plain ? at(stored, index, k)
                                                             : decode(stored, encoding, column, of_row);
  if (encoding.zeros) value -= of_block(*encoding.zeros);
  if (encoding.scale) value *= of_block(*encoding.scale);
  return encoding.row_scale ? value * at(*encoding.row_scale, outer, k) : value;
}

Matrix tabulate(std::int64_t rows, std::int64_t columns, const auto& element) {
  Matrix matrix{{rows, columns}, {}};
  matrix.values.reserve(static_cast<std::size_t>(rows * columns));
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) matrix.values.push_back(element(row, column));
  }
  return matrix;
}

}  // namespace

std::vector<std::vector<Bounded>> evaluate(const Problem& problem, const Options& options,
                                           const Sample& sample) {
  const int halves = problem.is_paired() ? 2 : 1;
  const std::int64_t m = std::ssize(sample.rows);
  const std::int64_t n = std::ssize(sample.columns) * halves;
  const std::int64_t k = sample.k_range.second - sample.k_range.first;
  const Matrix a = tabulate(m, k, [&](std::int64_t i, std::int64_t step) {
    return element_of(problem, sample, true, sample.rows[i], 0, step);
  });
  const Matrix b = tabulate(k, n, [&](std::int64_t step, std::int64_t j) {
    return element_of(problem, sample, false, sample.columns[j / halves], j % halves, step);
  });
  const auto typed = [&](const Layout& array) { return View(nullptr, array.dtype, {1, k}, problem.device); };
  const Tolerance tolerance({typed(problem.a), typed(problem.b), options}, Inputs::exact,
                            problem.device.kind);
  const Product product = product_of(a, b, tolerance);
  const Region& region = product.regions.at(0);

  const EpilogueLayouts epilogue = epilogue_of(problem);
  const EpilogueProgram& program = *epilogue.program;
  Interpreter interpreter(program, tolerance.roundoff(), !problem.epilogue, problem.out.dtype);
  Element element{.inputs = std::vector<std::array<double, 2>>(program.inputs.size()),
                  .column_count = problem.n};
  const auto read = [&](std::size_t index, int half) {
    const EpilogueArray& input = epilogue.inputs[index];
    if (input.slot == slot_alpha || input.slot == slot_alpha_number) return std::get<double>(options.alpha);
    if (input.slot == slot_out_scale || input.slot == slot_out_scale_number)
      return std::get<double>(options.out_scale);
    if (!input.layout) return input.slot == slot_beta_number ? 1 : sample.number;
    if (input.table_rows == 0) return sample.input(input, element.row, element.column, half);
    const double row = sample.input(epilogue.inputs[program.inputs[index].index], element.row, 0, 0);
    return sample.input(input, static_cast<std::int64_t>(row), element.column % input.table_columns, half);
  };
  std::vector<std::vector<Bounded>> grid;
  for (std::int64_t at = 0; at < m * n; at += halves) {
    element.row = sample.rows[at / n];
    element.column = sample.columns[at % n / halves];
    for (int half = 0; half < halves; ++half)
      element.accumulator[half] = {region.sums[at + half], region.errors[at + half]};
    for (std::size_t i = 0; i < element.inputs.size(); ++i)
      element.inputs[i] = {read(i, 0), program.inputs[i].pairing ? read(i, 1) : 0};
    grid.push_back(interpreter.run(element));
  }
  return grid;
}

}  // namespace tilemul::reference
