// prune(), against each algorithm written with a stable sort; compress(); and apply_mask().
#include <algorithm>
#include <cmath>

#include "formats/workbench.hpp"
#include "reference/expand.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using enum Pruning;
using reference::values_of;

struct Cell {
  std::size_t place;
  int row;
  int column;
};

// The cells are one tile's, in row-major order.
void keep_in_tile(Pruning algorithm, DType dtype, const std::vector<double>& values, std::vector<Cell> cells,
                  std::vector<bool>& kept) {
  const bool by_rows = algorithm == magnitude || algorithm == causal1122;
  const auto order = [&](const Cell& cell) {
    const double value = values[cell.place];
    const double rank =
        algorithm == magnitude || algorithm == largest_abs_values_greedy ? std::abs(value) : value;
    return std::tuple(by_rows ? cell.row : 0, !std::isnan(value), std::isnan(value) ? 0 : -rank);
  };
  std::ranges::stable_sort(cells, {}, order);
  std::array<int, 4> in_row{};
  std::array<int, 4> in_column{};
  for (const auto& [place, row, column] : cells) {
    const bool in_pairs = algorithm == magnitude && dtype == float32;
    if (in_pairs && (in_row[row] >> column / 2 & 1) != 0) continue;
    if (!in_pairs && in_row[row] == (algorithm == causal1122 && row < 2 ? 1 : 2)) continue;
    if (algorithm != magnitude && in_column[column] == 2) continue;
    in_row[row] += in_pairs ? 1 << column / 2 : 1;
    ++in_column[column];
    kept[place] = true;
  }
}

std::vector<bool> kept_cells(Pruning algorithm, const HostArray& x) {
  const std::vector<double> values = values_of(x.view());
  const std::int64_t rows = reference::rows_in(x.shape);
  const std::int64_t columns = reference::columns_in(x.shape);
  std::vector<bool> kept(values.size());
  for (std::int64_t first = 0; first < std::ssize(values); ++first) {
    const std::int64_t top = first / columns % rows;
    const std::int64_t left = first % columns;
    if (top % 4 != 0 || left % 4 != 0) continue;
    std::vector<Cell> cells;
    for (int i = 0; i < 16; ++i) {
      if (top + i / 4 < rows && left + i % 4 < columns)
        cells.push_back({static_cast<std::size_t>(first + i / 4 * columns + i % 4), i / 4, i % 4});
    }
    keep_in_tile(algorithm, x.dtype, values, cells, kept);
  }
  return kept;
}

std::vector<double> masked(const HostArray& x, const std::vector<bool>& kept) {
  std::vector<double> values = values_of(x.view());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = kept[i] ? values[i] : 0;
  return values;
}

std::vector<double> mask_bytes(const std::vector<bool>& kept, std::size_t columns) {
  std::vector<double> bytes;
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (i % columns % 8 == 0) bytes.push_back(0);
    bytes.back() += kept[i] ? 1 << i % columns % 8 : 0;
  }
  return bytes;
}

// Few different values, so that ties are common, and some that are not finite.
HostArray awkward_values(DType dtype, const Axes& shape) {
  std::vector<double> values = values_of(varied_values(dtype, shape).view());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i / 200 % 2 == 0) values[i] = std::trunc(values[i]);
    if (i % 23 == 0) values[i] = i % 3 == 0 ? INFINITY : -INFINITY;
    if (i % 97 == 0 && dtype != int8) values[i] = i % 2 == 0 ? NAN : -NAN;
  }
  return {dtype, shape, values};
}

HostArray expanded(const HostArray& values, const HostArray& positions, const Axes& shape,
                   bool is_transposed) {
  const std::int64_t columns = is_transposed ? reference::rows_in(shape) : reference::columns_in(shape);
  const Sparse sparse{columns, values.view(), positions.view(), {}, {}, is_transposed};
  for (const double byte : values_of(positions.view())) {
    for (const int code : {static_cast<int>(byte) % 16, static_cast<int>(byte) / 16})
      EXPECT_LT(code % 4, code / 4);
  }
  return {float64, shape, reference::expand(sparse).values};
}

struct Case {
  const char* name;
  Pruning algorithm;
  DType dtype;
  Axes shape;
  Storage storage = row_major;
};

void check(const Case& spec) {
  const HostArray x = awkward_values(spec.dtype, spec.shape);
  const bool compresses = spec.algorithm == magnitude || spec.dtype != float32;
  const bool transposes = compresses && spec.algorithm != magnitude;
  Axes mask_shape = x.shape;
  mask_shape[x.shape.size() - 1] = (reference::columns_in(x.shape) + 7) / 8;
  const auto results = convert([&](Workbench& bench) {
    Pruned out{.dense = bench.result(x.dtype, x.shape), .mask = bench.result(uint8, mask_shape)};
    if (compresses) out.compressed = bench.sparse_result(x.shape, x.dtype);
    if (transposes) out.transposed = bench.sparse_result(swap_last_two(x.shape), x.dtype);
    prune(bench.input(x, spec.storage), spec.algorithm, out);
  });
  const std::vector<bool> kept = kept_cells(spec.algorithm, x);
  const std::vector<double> expected = masked(x, kept);
  EXPECT_TRUE(holds(results[0], expected));
  EXPECT_TRUE(holds(results[1], mask_bytes(kept, reference::columns_in(x.shape))));
  for (std::size_t i = 2; i < results.size(); i += 2)
    EXPECT_TRUE(holds(expanded(results[i], results[i + 1], x.shape, i == 4), expected));
}

const bool cases = [] {
  for (const Case& spec :
       std::vector<Case>{{"magnitude", magnitude, bfloat16, {37, 141}},
                         {"magnitude_float32", magnitude, float32, {2, 11, 43}},
                         {"magnitude_int8", magnitude, int8, {11, 46}, column_major},
                         {"greedy", largest_values_greedy, bfloat16, {137, 139}},
                         {"greedy_float8", largest_values_greedy, float8_e4m3fn, {34, 45}, unaligned},
                         {"greedy_int8", largest_values_greedy, int8, {35, 46}},
                         {"abs_greedy", largest_abs_values_greedy, float16, {2, 35, 42}, column_major},
                         {"abs_greedy_float32", largest_abs_values_greedy, float32, {21, 30}},
                         {"causal", causal1122, float16, {39, 41}, scattered}}) {
    on_each_target(std::string("prune_") + spec.name, [spec] { check(spec); });
  }
  return true;
}();

TEST(Prune, KeepsTheCellsWorkedOutByHand) {
  const HostArray x(bfloat16, {4, 4}, {-20, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
  for (const auto& [algorithm, rows] : {std::pair(magnitude, std::vector<double>{0x9, 0xC, 0xC, 0xC}),
                                        {largest_values_greedy, {0x3, 0x3, 0xC, 0xC}},
                                        {largest_abs_values_greedy, {0x3, 0x3, 0xC, 0xC}},
                                        {causal1122, {0x8, 0x8, 0x6, 0x6}}}) {
    HostArray mask(uint8, {4, 1});
    prune(x.view(), algorithm, {.mask = mask.mutable_view()});
    EXPECT_TRUE(holds(mask, rows)) << name(algorithm);
    EXPECT_EQ(parse_pruning(name(algorithm)), algorithm);
  }
}

TEST(Prune, WorksInPlaceOnManyThreads) {
  HostArray x = varied_values(bfloat16, {260, 520});
  const std::vector<double> expected = masked(x, kept_cells(largest_abs_values_greedy, x));
  prune(x.view(), largest_abs_values_greedy, {.dense = x.mutable_view()});
  EXPECT_TRUE(holds(x, expected));
}

const bool by_hand = on_each_target("compress_worked_by_hand", [] {
  const HostArray w(bfloat16, {1, 17}, {0, 1, -0.0, 2, 0, 0, 0, 0, -0.0, -0.0, 3, -0.0, 4, 5, 0, 0, 6});
  const auto results = convert([&](Workbench& bench) {
    const Sparse sparse = compress(bench.input(w), bench.sparse_result(w.shape, bfloat16));
    to_dense(sparse, bench.result(bfloat16, w.shape));
  });
  EXPECT_TRUE(holds(results[0], {1, 2, 0, 0, 3, 0, 4, 5, 6, 0}));
  EXPECT_TRUE(holds(results[1], {0xCD, 0x4E, 0xCC}));
  EXPECT_TRUE(holds(results[2], {0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 3, 0, 4, 5, 0, 0, 6}));
});

const bool round_trip = on_each_target("compress_goes_there_and_back", [] {
  for (const DType dtype : {float32, float8_e5m2}) {
    const HostArray x = awkward_values(dtype, {13, 75});
    std::vector<double> values = masked(x, kept_cells(magnitude, x));
    for (double& value : values) value += 0.0;
    const HostArray w(dtype, x.shape, values);
    const HostArray scale(float32, {1, 1}, {2});
    const auto results = convert([&](Workbench& bench) {
      Sparse sparse = compress(bench.input(w), bench.sparse_result(w.shape, dtype));
      to_dense(sparse, bench.result(dtype, w.shape));
      if (dtype != float32) sparse.scale = bench.input(scale);
      to_dense(sparse.transposed(), bench.result(float32, swap_last_two(w.shape)));
    });
    EXPECT_TRUE(results[2].bytes == w.bytes);
    std::vector<double> turned = values_of(w.view().transposed());
    for (double& value : turned) value *= dtype != float32 ? 2 : 1;
    EXPECT_TRUE(holds(results[3], turned));
  }
});

const bool overfull = on_each_target("an_overfull_group_is_refused_with_its_place", [] {
  std::vector<double> values(20 * 150);
  for (const int place : {9 * 150 + 144, 9 * 150 + 146, 9 * 150 + 147, 11 * 150, 11 * 150 + 1, 11 * 150 + 2})
    values[place] = 1;
  const HostArray untouched = varied_values(bfloat16, {20, 76});
  const auto results = convert([&](Workbench& bench) {
    const SparseArrays<MutableView> out{bench.result(untouched), bench.result(uint8, {20, 19})};
    EXPECT_REFUSED(compress(bench.input({bfloat16, {20, 150}, values}), out), invalid_argument, "(9, 144)",
                   "prune");
  });
  EXPECT_TRUE(results[0].bytes == untouched.bytes);
});

const bool saved_mask = on_each_target("a_saved_mask_applies_to_another_matrix", [] {
  const Axes shape{22, 45};
  const std::vector<bool> kept = kept_cells(largest_values_greedy, varied_values(float16, shape));
  const HostArray mask(uint8, {22, 6}, mask_bytes(kept, 45));
  const HostArray x = awkward_values(bfloat16, shape);
  const auto results = convert([&](Workbench& bench) {
    apply_mask(bench.input(x), bench.input(mask, unaligned),
               {bench.result(bfloat16, shape), bench.sparse_result(shape, bfloat16),
                bench.sparse_result({45, 22}, bfloat16)});
  });
  EXPECT_TRUE(holds(results[0], masked(x, kept)));
  EXPECT_TRUE(holds(expanded(results[1], results[2], shape, false), masked(x, kept)));
  EXPECT_TRUE(holds(expanded(results[3], results[4], shape, true), masked(x, kept)));
});

TEST(SparseArrays, TakeNineSixteenthsOfSixteenBitWeights) {
  const auto [values, positions] = sparse_arrays({4096, 4096}, bfloat16);
  EXPECT_EQ(values.bytes + positions.bytes, 4096 * 4096 * 2 / 16 * 9);
  EXPECT_EQ(sparse_arrays({3, 10}, bfloat16).values.strides, (Axes{8, 1}));
}

}  // namespace
}  // namespace tilemul::test
