// The harness against planted faults.
#include <gtest/gtest.h>

#include "conformance/cases/programs.hpp"
#include "reference/encoding.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;

// A correct run on the CPU, whose output a test then spoils.
class harness : public testing::Test {
 protected:
  void run(const Case& spec, Fill fill) {
    trial_.emplace(Target{.name = "cpu", .device = Device::cpu()}, spec, fill);
    out_.emplace(trial_->make_output());
    trial_->run(trial_->call(), *out_, Api::plan);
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
  std::optional<Outputs> out_;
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
    expect_verdict("2 bytes outside out were written");
  }
}

TEST_F(harness, catches_a_write_to_an_input) {
  run({.m = 3, .n = 5, .k = 7}, Fill::integers);
  reference::encode(bfloat16, 9,
                    static_cast<std::byte*>(const_cast<void*>(std::get<View>(trial_->call().b).data)));
  EXPECT_THROW(trial_->expect_inputs_unchanged("planted"), Violation);
}

TEST_F(harness, catches_the_last_bit_of_a_reduction_or_a_scale) {
  for (const Program& program : {column_sums(), quantized(e4m3, {1, 32})}) {
    run({.m = 37, .n = 43, .k = 75, .program = program}, Fill::integers);
    *static_cast<std::byte*>(out_->arrays[1].view().data) ^= std::byte{1};
    expect_verdict("in results[0], 1 of ");
  }
}

TEST_F(harness, catches_two_steps_in_one_quantised_element) {
  run({.m = 37, .n = 43, .k = 75, .program = quantized(int8, {1, 32})}, Fill::random);
  *element(5, 7) ^= std::byte{2};
  expect_verdict("in out, 1 of 1591 elements are wrong\n  [5, 7] is ");
}

TEST(context, reports_the_failure_of_a_nested_job) {
  Pool pool(2);
  TestContext context({.name = "cpu", .device = Device::cpu()}, pool, 0);
  context.spawn([&] { context.spawn([] { throw Violation("planted"); }); });
  EXPECT_EQ(context.finish().failures, std::vector<std::string>{"planted"});
}

}  // namespace
}  // namespace tilemul::conformance
