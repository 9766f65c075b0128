// quantize(), against a plain loop over each block, and to_dense() of what it gives.
#include <algorithm>
#include <cmath>
#include <random>

#include "formats/workbench.hpp"
#include "reference/encoding.hpp"
#include "reference/expand.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using reference::round_to;
using reference::values_of;

struct Case {
  const char* name;
  Axes shape;
  Block block;
  DType input = bfloat16;
  DType data = float8_e4m3fn;
  DType scale = float32;
  Storage x_storage = row_major;
  Storage data_storage = row_major;
  bool power_of_two = false;
  std::vector<double> offsets{};
  int ragged_axis = -1;
  bool compact_scales = false;
};

// The place of each element's scale, or -1 where no group covers it.
std::vector<std::int64_t> scale_places(const Case& spec, const Axes& scale_shape) {
  const Axes strides = contiguous_strides(scale_shape);
  const int rank = spec.shape.size();
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < reference::element_count(spec.shape); ++i) {
    Axes index = reference::index_at(spec.shape, i);
    std::int64_t group = 0;
    std::int64_t start = 0;
    if (!spec.offsets.empty()) {
      std::int64_t& position = index[rank + spec.ragged_axis];
      group = std::ranges::upper_bound(spec.offsets, position) - spec.offsets.begin();
      start = group > 0 ? static_cast<std::int64_t>(spec.offsets[group - 1]) : 0;
      position -= start;
    }
    index[rank - 2] = spec.block.rows == whole_axis ? 0 : index[rank - 2] / spec.block.rows;
    index[rank - 1] = spec.block.columns == whole_axis ? 0 : index[rank - 1] / spec.block.columns;
    std::int64_t place = group * strides[0];
    if (spec.compact_scales) {
      const std::int64_t block = spec.ragged_axis == -1 ? spec.block.columns : spec.block.rows;
      place = ((block == whole_axis ? 0 : start / block) + group) * strides[2 + spec.ragged_axis];
    }
    for (int axis = 0; axis < rank; ++axis) place += index[axis] * strides[strides.size() - rank + axis];
    places.push_back(group > 0 && group == std::ssize(spec.offsets) ? -1 : place);
  }
  return places;
}

// Returns the data and the scales.
std::vector<HostArray> check(const Case& spec, const HostArray& x) {
  std::vector<HostArray> results = convert([&](Workbench& bench) {
    Quantization quantization{.block = spec.block,
                              .power_of_two = spec.power_of_two,
                              .ragged_axis = spec.ragged_axis,
                              .compact_scales = spec.compact_scales};
    if (!spec.offsets.empty())
      quantization.offsets =
          bench.input({spec.ragged_axis == -1 ? int32 : int64, {std::ssize(spec.offsets)}, spec.offsets});
    const MutableView data = bench.result(spec.data, spec.shape, spec.data_storage);
    quantize(bench.input(x, spec.x_storage), quantization, data,
             bench.result(scale_array(spec.shape, quantization, spec.scale)));
  });

  std::vector<double> values = values_of(x.view());
  const std::vector<std::int64_t> places = scale_places(spec, results[1].shape);
  std::vector<double> scales(static_cast<std::size_t>(reference::element_count(results[1].shape)));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (places[i] < 0) continue;
    scales[places[i]] = std::isnan(values[i]) ? INFINITY : std::max(scales[places[i]], std::abs(values[i]));
  }
  const double limit = spec.data == int8 ? 127 : spec.data == float8_e4m3fn ? 448 : 57344;
  for (double& scale : scales) scale = expected_scale(spec.scale, spec.power_of_two, scale, limit);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double quotient = places[i] < 0 ? 0 : round_to(float32, values[i] / scales[places[i]]);
    values[i] = spec.data == int8 && std::isnan(quotient) ? 0 : round_to(spec.data, quotient);
  }
  EXPECT_TRUE(holds(results[1], scales));
  EXPECT_TRUE(holds(results[0], values));
  return results;
}

const Block per_row{1, whole_axis};
const std::vector<double> group_ends{0, 130, 130, 131, 400, 417};

const bool cases = [] {
  for (const Case& spec : std::vector<Case>{
           {"tensor", {150, 260}, {}},
           {"tensor_transposed", {150, 260}, {}, float16, float8_e5m2, bfloat16, column_major},
           {"row", {5, 2100}, per_row},
           {"short_rows_batched", {2, 3, 7, 100}, per_row, float32, int8},
           {"row_transposed", {40, 300}, per_row, bfloat16, int8, float16, column_major},
           {"row_transposed_in_a_cluster",
            {19, 4200},
            per_row,
            bfloat16,
            float8_e4m3fn,
            float32,
            column_major},
           {"row_in_two_passes", {2, 33000}, per_row, bfloat16, float8_e4m3fn, float32, column_major},
           {"1x128", {150, 300}, {1, 128}},
           {"1x128_transposed", {150, 300}, {1, 128}, bfloat16, float8_e4m3fn, float32, column_major},
           {"1x128_into_columns",
            {150, 300},
            {1, 128},
            float16,
            int8,
            bfloat16,
            row_major,
            column_major,
            true},
           {"128x128", {2, 150, 300}, {128, 128}},
           {"128x128_transposed", {150, 300}, {128, 128}, float32, float8_e5m2, float16, column_major},
           {"mx", {20, 100}, {1, 32}, bfloat16, float8_e4m3fn, float8_e8m0fnu, unaligned, unaligned},
           {"1x1", {20, 30}, {1, 1}, float16, int8, float32, scattered, scattered},
           {"3x50", {20, 130}, {3, 50}},
           {"columns", {1100, 20}, {whole_axis, 1}},
           {"1x8", {20, 130}, {1, 8}},
           {"256x256", {300, 270}, {256, 256}},
           {"1x1000", {3, 2500}, {1, 1000}},
           {"beyond_the_matrix", {20, 30}, {1 << 20, 1LL << 62}},
           {"empty_rows", {4, 0}, per_row},
           {"no_rows", {0, 40}, {1, 128}},
           {.name = "ragged_a",
           .shape = {20, 430},
           .block = {1, 128},
           .x_storage = column_major,
           .offsets = group_ends},
           {.name = "ragged_b",
           .shape = {417, 140},
           .block = {128, 128},
           .offsets = group_ends,
           .ragged_axis = -2},
           {.name = "ragged_compact",
           .shape = {20, 430},
           .block = {1, 128},
           .x_storage = column_major,
           .offsets = group_ends,
           .compact_scales = true},
           {.name = "ragged_rows", .shape = {20, 430}, .block = per_row, .offsets = group_ends}}) {
    on_each_target(std::string("quantize_") + spec.name,
                   [spec] { check(spec, varied_values(spec.input, spec.shape)); });
  }
  return true;
}();

TEST(Quantize, AgreesOnRandomShapesBlocksAndLayouts) {
  std::mt19937 generator(1);
  const auto pick = [&generator]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[generator() % choices.size()];
  };
  const auto extent = [&] { return pick({1, 1, 2, 7, 8, 9, 24, 33}); };
  const auto block = [&] { return pick({-1, -1, 1, 1, 2, 5, 8, 16, 128}); };
  const auto storage = [&] {
    return pick({row_major, column_major, unaligned, scattered, Storage{.pitch = reference::Pitch::dense}});
  };
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    Case spec{"",
              {extent(), extent()},
              {block(), block()},
              pick({float32, float16, bfloat16}),
              pick({int8, float8_e4m3fn, float8_e5m2}),
              pick({float32, float16, bfloat16, float8_e8m0fnu}),
              storage(),
              storage(),
              pick({false, true})};
    if (trial % 3 == 0) spec.shape = {pick({1, 2}), pick({1, 3}), spec.shape[0], spec.shape[1]};
    if (trial % 3 == 1) {
      spec.ragged_axis = pick({-1, -2});
      spec.compact_scales = trial % 2 == 0;
      for (int group = pick({1, 2, 5}); group > 0; --group)
        spec.offsets.push_back(static_cast<double>(generator() % (spec.shape[2 + spec.ragged_axis] + 1)));
      std::ranges::sort(spec.offsets);
    }
    check(spec, varied_values(spec.input, spec.shape));
  }
}

const bool no_groups = on_each_target("quantize_without_any_group_gives_zeros", [] {
  const auto results = convert([](Workbench& bench) {
    const MutableView data = bench.result(float8_e4m3fn, {3, 300});
    quantize(bench.input(varied_values(bfloat16, data.shape)),
             {.block = {1, 128}, .offsets = bench.input({int32, {0}})}, data,
             bench.result(float32, {0, 3, 3}));
  });
  EXPECT_TRUE(holds(results[0], std::vector<double>(900)));
});

const bool by_hand = on_each_target("quantize_worked_by_hand", [] {
  const Case spec{"", {3, 4}, {1, 128}};
  const auto results =
      check(spec, {bfloat16, spec.shape, {896, 34, 38, -0.0, 0, 0, 0, 0, -7, 1, 0x1p-16, 0x3p-16}});
  EXPECT_TRUE(holds(results[0], {448, 16, 20, -0.0, 0, 0, 0, 0, -448, 64, 0, 0x1p-8}));
  EXPECT_TRUE(holds(results[1], {2, 1, 0x1p-6}));
});

const bool extremes = on_each_target("quantize_extremes", [] {
  const std::vector<double> values{1e-40, -1e-44, 1e-30, 3e-31, 3.4e38, -1e35, NAN, 1, -INFINITY, 1, 0, -0.0};
  for (const auto& [data, scale] : {std::pair(float8_e4m3fn, float32), {int8, float16}}) {
    const Case spec{"", {6, 2}, {1, 128}, float32, data, scale};
    const auto results = check(spec, {float32, spec.shape, values});
    const std::vector<double> restored =
        reference::expand(Scaled{results[0].view(), results[1].view(), spec.block}).values;
    for (std::size_t i = 0; i < values.size(); ++i) EXPECT_EQ(std::isnan(restored[i]), i >= 6 && i < 10) << i;
  }
});

// Each row has the type's largest value, so its scale is 1, and then a run of all 16-bit patterns in range.
const bool all_values = on_each_target("quantize_rounds_every_16_bit_value", [] {
  for (const auto& [input, data, limit] : {std::tuple(bfloat16, float8_e4m3fn, 448.0),
                                           {float16, float8_e4m3fn, 448.0},
                                           {bfloat16, float8_e5m2, 57344.0},
                                           {float16, float8_e5m2, 57344.0}}) {
    std::vector<double> values;
    for (std::uint32_t bits = 0; bits < 1 << 16; ++bits) {
      const auto pattern = static_cast<std::uint16_t>(bits);
      const double value = reference::decode(input, reinterpret_cast<const std::byte*>(&pattern));
      if (values.size() % 128 == 0) values.push_back(limit);
      values.push_back(std::abs(value) <= limit ? value : 0);
    }
    values.resize(517 * 128);
    const Case spec{"", {517, 128}, {1, 128}, input, data};
    EXPECT_TRUE(holds(check(spec, {input, spec.shape, values})[1], std::vector<double>(517, 1)));
  }
});

// A GPU does not divide. Quotients of short mantissas often fall on a tie, or within a last place of one.
const bool all_quotients = on_each_target("quantize_divides_every_pair_of_mantissas", [] {
  std::vector<double> values;
  for (const int exponent : {-120, -50, -7, 100}) {
    for (int largest = 128; largest < 256; ++largest) {
      for (int i = 0; i < 128; ++i) values.push_back(std::ldexp(largest - i, exponent));
    }
  }
  const Case spec{"", {512, 128}, {1, 128}};
  check(spec, {bfloat16, spec.shape, values});
});

const bool expands = on_each_target("to_dense_of_scaled", [] {
  const HostArray data = varied_values(float8_e5m2, {2, 21, 45});
  const HostArray scale = varied_values(float16, {6, 9});
  const Block block{4, 5};
  const auto results = convert([&](Workbench& bench) {
    const Scaled scaled{bench.input(data), bench.input(scale, scattered), block};
    to_dense(scaled, bench.result(float32, data.shape));
    to_dense(scaled.transposed(), bench.result(bfloat16, swap_last_two(data.shape)));
  });
  const Scaled scaled{data.view(), scale.view(), block};
  EXPECT_TRUE(holds(results[0], reference::expand(scaled).values));
  const HostArray rounded(bfloat16, results[1].shape, reference::expand(scaled.transposed()).values);
  EXPECT_TRUE(holds(results[1], values_of(rounded.view())));
});

}  // namespace
}  // namespace tilemul::test
