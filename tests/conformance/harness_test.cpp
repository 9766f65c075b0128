// The oracle against values known from elsewhere, and the harness against planted faults.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "conformance/harness/exam.hpp"
#include "reference/encoding.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using reference::Bounded;
using reference::HostArray;
using reference::Inputs;
using reference::round_to;

constexpr double infinity = std::numeric_limits<double>::infinity();

double from_bits(DType dtype, std::uint16_t bits) {
  return reference::decode(dtype, std::as_bytes(std::span(&bits, 1)).data());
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

TEST(oracle, activations_match_tables) {
  const auto at = [](Activation activation, double x, double up = 0) {
    return reference::FloatEpilogue{.activation = activation}.finish({x}, {up}).value;
  };
  EXPECT_NEAR(at(Activation::gelu, 1), 0.8413447460685429, 1e-15);
  EXPECT_NEAR(at(Activation::gelu_tanh, 1), 0.8411919906082768, 1e-15);
  EXPECT_NEAR(at(Activation::silu, -1), -0.2689414213699951, 1e-15);
  EXPECT_NEAR(at(Activation::swiglu_clamped, 9, -8), -6 * 7 / (1 + std::exp(-11.914)), 1e-13);
  EXPECT_TRUE(std::isnan(at(Activation::relu, std::nan(""))));
}

TEST(oracle, multiplies_a_worked_example) {
  const HostArray a(float16, {2, 2}, {1, 2, 3, 4});
  const HostArray w(float16, {2, 2}, {5, 6, 7, 8});
  const HostArray bias(float32, {2}, {1, -30});
  const Options options{.bias = bias.view(), .alpha = 0.5, .activation = Activation::relu, .out_scale = 2.0};
  std::vector<double> values;
  for (const Bounded& element :
       reference::evaluate({a.view(), w.view().transposed(), options}, float32, Inputs::exact)) {
    values.push_back(element.value);
    EXPECT_EQ(element.error, 0);
  }
  EXPECT_EQ(values, (std::vector<double>{19, 0, 41, 0}));
}

// A correct run on the CPU, whose output a test then spoils.
class harness : public testing::Test {
 protected:
  void run(const Case& spec, Fill fill) {
    trial_.emplace(Target{.name = "cpu", .device = Device::cpu()}, spec, fill);
    out_.emplace(trial_->make_output());
    trial_->run(trial_->call(), out_->view(), Route::plan);
    ASSERT_EQ(verdict(), "");
  }

  [[nodiscard]] std::byte* element(std::int64_t row, std::int64_t column) const {
    const MutableView view = out_->view();
    return static_cast<std::byte*>(view.data) +
           (row * view.strides[0] + column * view.strides[1]) * size_bytes(view.dtype);
  }

  void add_to(std::int64_t row, std::int64_t column, double change) const {
    const DType dtype = out_->view().dtype;
    reference::encode(dtype, reference::decode(dtype, element(row, column)) + change, element(row, column));
  }

  [[nodiscard]] std::string verdict() const {
    try {
      trial_->judge(*out_, "planted");
      return "";
    } catch (const Violation& violation) {
      return violation.what();
    }
  }

  void expect_verdict(const std::string& part) const {
    EXPECT_NE(verdict().find(part), std::string::npos) << verdict();
  }

  std::optional<Trial> trial_;
  std::optional<DeviceArray> out_;
};

TEST_F(harness, catches_the_last_bit_of_one_exact_element) {
  run({.m = 37, .n = 43, .k = 75, .out_dtype = float32}, Fill::integers);
  *element(36, 41) ^= std::byte{1};
  expect_verdict("1 of 1591 elements are wrong\n  [36, 41] is ");
  expect_verdict("bfloat16 a [37, 75] row_major");
  expect_verdict("kernel: planted");
}

TEST_F(harness, catches_a_small_error_in_one_random_element) {
  run({.m = 37, .n = 43, .k = 1000, .out_dtype = float32}, Fill::random);
  add_to(5, 7, 1e-3);  // Results are near 3, where bfloat16 rounds by up to 8e-3.
  expect_verdict("1 of 1591 elements are wrong\n  [5, 7] is ");
}

TEST_F(harness, catches_elements_never_written) {
  run({.m = 3, .n = 5, .k = 7}, Fill::random);
  out_.emplace(trial_->make_output());
  expect_verdict("15 of 15 elements are wrong");
}

TEST_F(harness, catches_one_stray_write) {
  for (const auto& [row, column] : {std::pair{0, -1}, {3, 43}, {37, 0}}) {
    run({.m = 37, .n = 43, .k = 75}, Fill::integers);
    reference::encode(bfloat16, 0, element(row, column));
    expect_verdict("2 bytes outside the output were written");
  }
}

TEST_F(harness, catches_a_write_to_an_input) {
  run({.m = 3, .n = 5, .k = 7}, Fill::integers);
  reference::encode(bfloat16, 9, static_cast<std::byte*>(const_cast<void*>(trial_->call().b.data)));
  EXPECT_THROW(trial_->expect_inputs_unchanged("planted"), Violation);
}

TEST(exam, reports_the_failure_of_a_nested_job) {
  Pool pool(2);
  Exam exam({.name = "cpu", .device = Device::cpu()}, pool, 0);
  exam.spawn([&] { exam.spawn([] { throw Violation("planted"); }); });
  EXPECT_EQ(exam.finish().failures, std::vector<std::string>{"planted"});
}

}  // namespace
}  // namespace tilemul::conformance
