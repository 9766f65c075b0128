// The oracle against values known from elsewhere, or worked out by hand.
#include "reference/oracle.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "reference/encoding.hpp"
#include "reference/expand.hpp"
#include "reference/host_array.hpp"

namespace tilemul::reference {
namespace {

using enum DType;
using Values = std::vector<double>;

constexpr double infinity = std::numeric_limits<double>::infinity();

double from_bits(DType dtype, std::uint16_t bits) {
  return decode(dtype, std::as_bytes(std::span(&bits, 1)).data());
}

TEST(oracle, decodes_known_bits) {
  EXPECT_EQ(from_bits(float16, 0x3c00), 1);
  EXPECT_EQ(from_bits(float16, 0xfbff), -65504);
  EXPECT_EQ(from_bits(float16, 0x0001), 0x1p-24);
  EXPECT_EQ(from_bits(float16, 0x7c00), infinity);
  EXPECT_EQ(from_bits(bfloat16, 0xc049), -3.140625);
  EXPECT_EQ(from_bits(bfloat16, 0x0001), 0x1p-133);
  EXPECT_TRUE(std::isnan(from_bits(bfloat16, 0x7f81)));
}

TEST(oracle, rounds_to_nearest_even) {
  for (const DType dtype : {float16, bfloat16}) {
    for (std::uint16_t bits = 0; std::isfinite(from_bits(dtype, bits + 1)); ++bits) {
      const double low = from_bits(dtype, bits);
      const double high = from_bits(dtype, bits + 1);
      const double tie = (low + high) / 2;
      ASSERT_EQ(round_to(dtype, std::nextafter(tie, low)), low);
      ASSERT_EQ(round_to(dtype, -tie), bits % 2 == 0 ? -low : -high);
      ASSERT_EQ(round_to(dtype, std::nextafter(tie, high)), high);
    }
  }
  EXPECT_EQ(round_to(float16, 65519), 65504);
  EXPECT_EQ(round_to(float16, 65520), infinity);
  EXPECT_EQ(round_to(int8, -1e30), -128);
}

// With K = 1 and a = 1, b is the product.
Bounded first_of(const Values& product, const Options& options, DeviceKind device = DeviceKind::cpu) {
  const HostArray one(float32, {1, 1}, {1});
  const HostArray b(float32, {1, std::ssize(product)}, product);
  return evaluate({one.view(), b.view(), options}, float32, Inputs::exact, device)[0][0];
}

TEST(oracle, activations_match_tables) {
  const auto at = [](Activation activation, double x, double up = 0) {
    return first_of({x, up}, {.activation = activation}).value;
  };
  EXPECT_NEAR(at(Activation::gelu, 1), 0.8413447460685429, 1e-15);
  EXPECT_NEAR(at(Activation::gelu_tanh, 1), 0.8411919906082768, 1e-15);
  EXPECT_NEAR(at(Activation::silu, -1), -0.2689414213699951, 1e-15);
  EXPECT_NEAR(at(Activation::swiglu, -1, 3), 3 * -0.2689414213699951, 1e-15);
  EXPECT_NEAR(at(Activation::geglu, 1, -2), -2 * 0.8413447460685429, 1e-15);
  EXPECT_NEAR(at(Activation::swiglu_clamped, 9, -8), -6 * 7 / (1 + std::exp(-11.914)), 1e-13);
  EXPECT_NEAR(at(Activation::swiglu_clamped, -8, 9), 8 * -8 / (1 + std::exp(13.616)), 1e-13);
  EXPECT_EQ(at(Activation::relu, -2), 0);
  EXPECT_TRUE(std::isnan(at(Activation::relu, std::nan(""))));
}

// The oracle and the kernels share the presets, so only this ties them to the manual.
TEST(oracle, every_preset_is_the_manuals_formula) {
  const HostArray bias(float32, {4}, {0.5, -1, 2, 0.25});
  const HostArray c(float32, {4}, {3, 1, -2, 5});
  const Values product{2, -3, 1, 4};
  for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::cuda, DeviceKind::xpu}) {
    for (int keywords = 0; keywords < 32; ++keywords) {
      const auto has = [&](int bit) { return (keywords >> bit & 1) != 0; };
      const double alpha = has(0) ? 0.3 : 1;
      const double out_scale = has(1) ? -1.7 : 1;
      Options options{.alpha = alpha,
                      .activation = Activation::swiglu,
                      .gate_layout = has(2) ? GateLayout::interleaved : GateLayout::halves,
                      .out_scale = out_scale};
      if (has(3)) options.bias = bias.view();
      if (has(4)) options.c = c.view();
      if (has(4)) options.beta = 0.7;
      const auto x = [&](std::size_t j) {
        return alpha * product[j] + (has(4) ? 0.7 * values_of(c.view())[j] : 0) +
               (has(3) ? values_of(bias.view())[j] : 0);
      };
      const Bounded result = first_of(product, options, device);
      EXPECT_NEAR(result.value, x(0) / (1 + std::exp(-x(0))) * x(has(2) ? 1 : 2) * out_scale, 1e-13);
      EXPECT_LT(result.error, 1e-5 * std::abs(result.value) + 1e-5);
    }
  }
}

TEST(oracle, integer_keywords_are_exact_and_clamped) {
  const HostArray a(int8, {1, 1}, {-128});
  const HostArray b(int8, {1, 3}, {-128, 1, 0});
  const HostArray c(int32, {3}, {-0x1p14, 0x1p31 - 1, -9});
  const HostArray bias(int32, {}, {7});
  const Options options{.bias = bias.view(),
                        .c = c.view(),
                        .alpha = 65536.0,
                        .beta = 65536.0,
                        .activation = Activation::relu,
                        .out_scale = -3.0};
  const std::vector<Bounded> result = evaluate({a.view(), b.view(), options}, int32, Inputs::exact)[0];
  EXPECT_EQ((Values{result[0].value, result[1].value, result[2].value}), (Values{-21, -0x1p31, 0}));
}

TEST(oracle, accepts_either_branch_only_within_the_error) {
  const auto choice = [](Bounded x) {
    const Arithmetic arithmetic;
    const Bounded condition = arithmetic.apply({.operation = Operation::less}, x, {1}, {});
    return admissible(arithmetic.apply({.operation = Operation::where}, condition, {10}, {20}), float32);
  };
  EXPECT_TRUE(choice({1.001, 0.01}).contains(10) && choice({1.001, 0.01}).contains(20));
  EXPECT_FALSE(choice({1.1, 0.01}).contains(10));
  EXPECT_FALSE(choice({0.9, 0.01}).contains(20));
}

TEST(oracle, runs_a_worked_program_on_groups) {
  const HostArray column(float16, {4, 1}, {1, 2, 3, 4});
  const HostArray experts(float16, {3, 1, 2}, {1, 2, 0, 0, 10, 20});
  const HostArray offsets(int32, {3}, {1, 1, 3});
  const HostArray table(float32, {2, 1}, {100, 200});
  const HostArray index(int32, {4}, {1, 0, 1, 9});
  const Epilogue program([](const Expression& acc, const Expression& rows, const Expression& chosen) {
    const auto [x, y] = ops::split(acc, GateLayout::halves);
    return Results{ops::join(y + ops::take(rows, chosen), x + ops::row(), GateLayout::interleaved),
                   ops::sum(acc, -1), ops::max(acc, -2)};
  });
  std::vector<Values> results;
  const Call call{column.view(),
                  experts.view(),
                  {.epilogue = program(table.view(), index.view())},
                  Groups{offsets.view()}};
  for (const std::vector<Bounded>& result : evaluate(call, float32, Inputs::exact)) {
    results.emplace_back();
    for (const Bounded& element : result) results.back().push_back(element.value);
  }
  EXPECT_EQ(results,
            (std::vector<Values>{
                {202, 1, 140, 21, 260, 32, 0, 0}, {3, 60, 90, 0}, {1, 2, -infinity, -infinity, 30, 60}}));
}

TEST(oracle, knows_the_8_bit_floats) {
  EXPECT_EQ(from_bits(float8_e4m3fn, 0x7e), 448);
  EXPECT_EQ(from_bits(float8_e4m3fn, 0xf8), -256);
  EXPECT_EQ(from_bits(float8_e4m3fn, 0x01), 0x1p-9);
  EXPECT_EQ(from_bits(float8_e5m2, 0x7b), 57344);
  EXPECT_EQ(from_bits(float8_e5m2, 0xfc), -infinity);
  EXPECT_EQ(from_bits(float8_e8m0fnu, 0), 0x1p-127);
  EXPECT_TRUE(std::isnan(from_bits(float8_e4m3fn, 0x7f)));
  EXPECT_TRUE(std::isnan(from_bits(float8_e8m0fnu, 0xff)));
  EXPECT_EQ(round_to(float8_e4m3fn, 17), 16);
  EXPECT_EQ(round_to(float8_e4m3fn, 19), 20);
  EXPECT_EQ(round_to(float8_e4m3fn, 500), 448);
  EXPECT_EQ(round_to(float8_e5m2, -infinity), -57344);
}

TEST(oracle, expands_partial_blocks) {
  const HostArray data(int8, {3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  const HostArray scale(float16, {2, 2}, {1, 10, 100, 1000});
  EXPECT_EQ(expand(Scaled{data.view(), scale.view(), {2, 2}}).values,
            (Values{1, 2, 30, 4, 5, 60, 700, 800, 9000}));
}

TEST(oracle, expands_packed_words) {
  // Word 0 is 0x4321, word 1 is 0x00f9, and the rest are 0.
  const HostArray codes(uint8, {1, 16}, {0x21, 0x43, 0xf9});
  const HostArray two(float32, {1, 1}, {2});
  const auto at = [](const Packed& packed, std::initializer_list<std::size_t> columns) {
    Values values;
    for (const std::size_t column : columns) values.push_back(expand(packed).values.at(column));
    return values;
  };
  Packed packed{PackedFormat::int4, 32, 32, codes.view(), two.view()};
  EXPECT_EQ(at(packed, {0, 8, 16, 24, 1, 9, 2}), (Values{-14, -12, -10, -8, 2, 14, -16}));
  packed.format = PackedFormat::mxfp4;
  EXPECT_EQ(at(packed, {0, 8, 16, 24, 1, 9, 2}), (Values{1, 2, 3, 4, -1, -12, 0}));

  const HostArray zeros(uint8, {1, 1}, {3});
  const HostArray order(int32, {9}, {2, 0, 1, 3, 4, 5, 6, 8, 7});
  packed = {PackedFormat::int8, 9, 32, codes.view(), two.view(), zeros.view(), {}, order.view()};
  EXPECT_EQ(at(packed, {2, 0, 7, 8}), (Values{2 * (0x21 - 3), 2 * (0xf9 - 3), 2 * (0x43 - 3), -6}));
}

TEST(oracle, expands_sparse_positions) {
  const HostArray positions(uint8, {1, 1}, {0xe4});
  const HostArray halves(float16, {1, 4}, {1, 2, 3, 0});
  EXPECT_EQ(expand(Sparse{7, halves.view(), positions.view()}).values, (Values{1, 2, 0, 0, 0, 0, 3}));
  const HostArray singles(float32, {1, 2}, {1, 2});
  EXPECT_EQ(expand(Sparse{4, singles.view(), positions.view()}).values, (Values{1, 0, 0, 2}));
}

Values exact_result(const Call& call) {
  Values values;
  const std::vector<Bounded> result = evaluate(call, float32, Inputs::exact)[0];
  for (const Bounded& element : result) {
    values.push_back(element.value);
    EXPECT_EQ(element.error, 0);
  }
  return values;
}

TEST(oracle, multiplies_a_worked_example) {
  const HostArray a(float16, {2, 2}, {1, 2, 3, 4});
  const HostArray w(float16, {2, 2}, {5, 6, 7, 8});
  const HostArray bias(float32, {2}, {1, -30});
  const Options options{.bias = bias.view(), .alpha = 0.5, .activation = Activation::relu, .out_scale = 2.0};
  EXPECT_EQ(exact_result({a.view(), w.view().transposed(), options}), (Values{19, 0, 41, 0}));
}

TEST(oracle, multiplies_worked_groups) {
  const HostArray column(float16, {4, 1}, {1, 2, 3, 4});
  const HostArray experts(float16, {3, 1, 1}, {10, 20, 30});
  const HostArray offsets(int32, {3}, {1, 1, 3});
  const HostArray bias(float16, {3, 1}, {5, 6, 7});
  const HostArray rows(int64, {4}, {3, 3, 0, 1});
  const HostArray weights(float32, {4}, {1, 2, -1, 9});
  const Options options{.bias = bias.view()};
  const Groups groups{.offsets = offsets.view()};
  const View row = column.view().transposed();
  EXPECT_EQ(exact_result({column.view(), experts.view(), options, groups}), (Values{15, 67, 97, 0}));
  EXPECT_EQ(exact_result({experts.view(), row, options, groups}), (Values{15, 67, 97, 0}));
  EXPECT_EQ(exact_result({row, column.view(), options, groups}), (Values{6, 6, 20}));
  EXPECT_EQ(exact_result({column.view(), experts.view(), options,
                          Groups{offsets.view(), {}, rows.view(), weights.view()}}),
            (Values{45, 254, -37, 0}));
  const HostArray counts(int32, {3}, {1, 0, 1});
  EXPECT_EQ(exact_result({experts.view(), experts.view(), options, Groups{.counts = counts.view()}}),
            (Values{105, 0, 907}));

  // The last group's blocks start at its own first column.
  const HostArray bytes(int8, {4, 1}, {1, 2, 3, 4});
  const HostArray scale(float32, {3, 2, 1}, {1, 0, 0, 0, 10, 100});
  EXPECT_EQ(exact_result({bytes.view().transposed(), Scaled{bytes.view(), scale.view(), {1, 1}}, {}, groups}),
            (Values{1, 0, 940}));
}

}  // namespace
}  // namespace tilemul::reference
