// pack(), against a search for each weight's nearest code; the layout of codes; and to_dense() of a Packed.
#include <algorithm>
#include <cmath>

#include "formats/workbench.hpp"
#include "reference/encoding.hpp"
#include "reference/expand.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using reference::round_to;
using reference::values_of;
using Format = PackedFormat;

struct Case {
  const char* name;
  Packing packing;
  Axes shape;
  DType dtype = bfloat16;
  Storage storage = row_major;
};

PackedArrays<MutableView> packed_result(Workbench& bench, const Axes& shape, DType dtype,
                                        const Packing& packing) {
  const PackedArrays<ArraySpec> specs = packed_arrays(shape, dtype, packing);
  PackedArrays<MutableView> arrays{bench.result(specs.codes), bench.result(specs.scale)};
  if (specs.zeros) arrays.zeros = bench.result(*specs.zeros);
  if (specs.row_scale) arrays.row_scale = bench.result(*specs.row_scale);
  return arrays;
}

// What the nearest code stands for, before its scale.
double nearest_step(Format format, double steps, double zero) {
  if (format == Format::float8_e4m3fn) return round_to(float8_e4m3fn, steps);
  if (format == Format::int4 || format == Format::int8)
    return std::clamp(std::nearbyint(steps), -zero, (format == Format::int4 ? 15 : 255) - zero);
  double best = 0;
  for (const double value : {1.0, 2.0, 4.0, 0.5, 1.5, 3.0, 6.0}) {  // Even codes first, since they win ties.
    if (std::abs(std::abs(steps) - value) < std::abs(std::abs(steps) - best)) best = value;
  }
  return std::copysign(best, steps);
}

// What a row of weights comes to, in float32.
void append_packed_row(const Packing& packing, std::int64_t group_size, DType scale_dtype,
                       std::span<const double> row, std::vector<double>& expected) {
  const auto magnitude = [](std::span<const double> values) {
    return std::max(std::ranges::max(values), -std::ranges::min(values));
  };
  const Format format = packing.format;
  const double limit = format == Format::int4            ? 7
                       : format == Format::int8          ? 127
                       : format == Format::float8_e4m3fn ? 448
                                                         : 6;
  const double row_scale =
      format == Format::nvfp4 ? expected_scale(float32, false, magnitude(row), 6 * 448) : 1;
  for (std::size_t first = 0; first < row.size(); first += static_cast<std::size_t>(group_size)) {
    const auto group = row.subspan(first, std::min<std::size_t>(group_size, row.size() - first));
    const double least = std::min(std::ranges::min(group), 0.0);
    const double span = round_to(float32, std::max(std::ranges::max(group), 0.0) - least);
    const double scale =
        packing.symmetric
            ? expected_scale(scale_dtype, false, round_to(float32, magnitude(group) / row_scale), limit)
            : expected_scale(scale_dtype, false, span, 2 * limit + 1);
    const double zero = packing.symmetric ? limit + 1 : std::nearbyint(round_to(float32, -least / scale));
    for (const double weight : group) {
      const double step =
          nearest_step(format, round_to(float32, weight / round_to(float32, scale * row_scale)), zero);
      expected.push_back(round_to(float32, step * scale * row_scale) + 0.0);
    }
  }
}

std::vector<double> without_negative_zeros(std::vector<double> values) {
  for (double& value : values) value = round_to(float32, value) + 0.0;
  return values;
}

void check(const Case& spec) {
  const HostArray w = varied_values(spec.dtype, spec.shape);
  std::optional<Packed> packed;
  const auto results = convert([&](Workbench& bench) {
    packed = pack(bench.input(w, spec.storage), spec.packing,
                  packed_result(bench, w.shape, w.dtype, spec.packing));
    to_dense(*packed, bench.result(float32, w.shape));
  });
  packed->codes = results[0].view();
  packed->scale = results[1].view();
  if (packed->zeros) packed->zeros = results[2].view();
  if (packed->row_scale) packed->row_scale = results[2].view();

  const std::vector<double> weights = values_of(w.view());
  const auto columns = static_cast<std::size_t>(packed->columns);
  std::vector<double> expected;
  for (std::size_t first = 0; first < weights.size(); first += columns) {
    append_packed_row(spec.packing, packed->group_size == whole_axis ? packed->columns : packed->group_size,
                      packed->scale.dtype, std::span(weights).subspan(first, columns), expected);
  }
  EXPECT_TRUE(without_negative_zeros(reference::expand(*packed).values) == expected);
  EXPECT_TRUE(without_negative_zeros(values_of(results.back().view())) == expected);
}

const bool cases = [] {
  for (const Case& spec :
       std::vector<Case>{{"int4", {}, {19, 300}},
                         {"int4_with_zeros", {Format::int4, 32, false}, {2, 9, 101}, float16, unaligned},
                         {"int8_by_channel", {Format::int8, whole_axis}, {19, 77}, float32, column_major},
                         {"int8_with_zeros", {Format::int8, 256, false}, {5, 600}},
                         {"float8", {Format::float8_e4m3fn, 64}, {19, 150}, float16},
                         {"mxfp4", {Format::mxfp4}, {2, 9, 100}},
                         {"nvfp4", {Format::nvfp4}, {19, 100}}}) {
    on_each_target(std::string("pack_") + spec.name, [spec] { check(spec); });
  }
  return true;
}();

const bool by_hand = on_each_target("pack_worked_by_hand", [] {
  const HostArray w(bfloat16, {4, 4}, {14, -14, 3, 5, 0, 0, 0, 0, 1, NAN, 0, 0, 1, 0, 0, INFINITY});
  const auto results = convert([&](Workbench& bench) {
    const Packed packed = pack(bench.input(w), {}, packed_result(bench, w.shape, bfloat16, {}));
    to_dense(packed, bench.result(float32, w.shape));
  });
  const std::vector<double> bytes = values_of(results[0].view());
  EXPECT_EQ(std::vector(bytes.begin(), bytes.begin() + 9),
            (std::vector<double>{15, 0, 1, 0, 10, 0, 10, 0, 0}));
  EXPECT_TRUE(holds(results[1], {2, 1, NAN, NAN}));
  EXPECT_TRUE(holds(results[2], {14, -14, 4, 4, 0, 0, 0, 0, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN}));
});

const bool codes = on_each_target("codes_go_there_and_back", [] {
  for (const Format format : {Format::int4, Format::int8}) {
    const Axes shape{3, 45};
    std::vector<double> values(3 * 45);
    for (int i = 0; i < 3 * 45; ++i) values[i] = format == Format::int4 ? i / 8 % 16 : i * 7 % 256;
    const auto results = convert([&](Workbench& bench) {
      const MutableView packed = bench.result(packed_arrays(shape, float16, {format}).codes);
      pack_codes(bench.input({uint8, shape, values}), format, packed);
      unpack_codes(packed, format, bench.result(uint8, shape));
    });
    const std::vector<double> bytes = values_of(results[0].view());
    EXPECT_EQ(std::vector(bytes.begin(), bytes.begin() + 4),
              (format == Format::int4 ? std::vector<double>{0x10, 0x32, 0x10, 0x32}
                                      : std::vector<double>{0, 56, 7, 63}));
    EXPECT_TRUE(holds(results[1], values));
  }
});

const bool wide_code = on_each_target("a_wide_code_is_refused_with_its_place", [] {
  std::vector<double> values(3 * 45, 15);
  values[45 + 43] = values[2 * 45] = 16;
  const HostArray untouched = varied_values(int8, {3, 32});
  const auto results = convert([&](Workbench& bench) {
    MutableView packed = bench.result(untouched);
    packed.dtype = uint8;
    EXPECT_REFUSED(pack_codes(bench.input({uint8, {3, 45}, values}), Format::int4, packed), invalid_argument,
                   "(1, 43)");
  });
  EXPECT_TRUE(results[0].bytes == untouched.bytes);
});

const bool ordered = on_each_target("to_dense_follows_the_order", [] {
  const Axes shape{5, 70};
  std::vector<double> places(70);
  for (int i = 0; i < 70; ++i) places[i] = i * 9 % 70;
  const HostArray order(int32, {70}, places);
  HostArray bytes = varied_values(int8, {5, 48});
  bytes.dtype = uint8;
  const HostArray scale = varied_values(bfloat16, {5, 3});
  const auto results = convert([&](Workbench& bench) {
    const Packed packed{Format::int4,       70, 32, bench.input(bytes),
                        bench.input(scale), {}, {}, bench.input(order)};
    to_dense(packed.transposed(), bench.result(float32, swap_last_two(shape)));
  });
  const Packed packed{Format::int4, 70, 32, bytes.view(), scale.view(), {}, {}, order.view(), true};
  EXPECT_TRUE(holds(results[0], reference::expand(packed).values));
});

TEST(PackedArrays, TakeOnlyTheBitsAndTheScales) {
  const auto arrays = packed_arrays({4096, 14336}, bfloat16, {.symmetric = false});
  EXPECT_EQ(arrays.codes.bytes, 4096 * 14336 / 2);
  EXPECT_EQ(arrays.scale.bytes + arrays.zeros->bytes, 4096 * 112 * 3);
  EXPECT_EQ(arrays.scale.dtype, bfloat16);
  EXPECT_EQ(arrays.scale.strides, (Axes{1, 4096}));
}

}  // namespace
}  // namespace tilemul::test
