// The forms of a grouped multiply, and the checks of its indices.
#include "core/problem.hpp"
#include "fake_backend.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using Form = Grouping::Form;

const View three = dense(5, {3}, int32);

Description grouped(const Operand& a, const Operand& b, const Groups& groups, const Options& options = {}) {
  return describe(a, b, groups, dense(2, result_shape(a.shape(), b.shape(), groups, options.activation)),
                  options);
}

Description grouped(const Axes& a, const Axes& b, const Groups& groups, const Options& options = {}) {
  return grouped(dense(0, a), dense(1, b), groups, options);
}

TEST(Grouped, TheRanksChooseTheForm) {
  const auto expect = [](const Axes& a, const Axes& b, const Groups& groups, Form form, const Axes& out) {
    EXPECT_EQ(result_shape(a, b, groups), out);
    const Problem problem = grouped(a, b, groups).problem;
    EXPECT_EQ(problem.grouping->form, form);
    EXPECT_EQ(problem.batch_shape[0], 3);
  };
  expect({9, 4}, {3, 4, 6}, {.offsets = three}, Form::ragged_m, {9, 6});
  expect({9, 4}, {3, 4, 6}, {.offsets = three, .rows = dense(6, {20}, int64)}, Form::ragged_m, {20, 6});
  expect({3, 5, 4}, {4, 9}, {.offsets = three}, Form::ragged_n, {5, 9});
  expect({5, 9}, {9, 6}, {.offsets = three}, Form::ragged_k, {3, 5, 6});
  expect({3, 5, 4}, {3, 4, 6}, {.counts = three}, Form::masked, {3, 5, 6});
  EXPECT_EQ(grouped({3, 5, 4}, {3, 4, 6}, {}).problem, Call({3, 5, 4}, {3, 4, 6})().problem);
  EXPECT_TRUE(
      mentions(problem_text(grouped({5, 9}, {9, 6}, {.offsets = three}).problem), {"groups=3 (ragged K)"}));
}

TEST(Grouped, OnlyAnOutWithoutElementsIsEmpty) {
  const Groups none = {.offsets = dense(5, {0}, int32)};
  EXPECT_FALSE(has_empty_result(grouped({9, 4}, {0, 4, 6}, none).problem));
  EXPECT_FALSE(has_empty_result(grouped({5, 0}, {0, 6}, {.offsets = three}).problem));
  EXPECT_TRUE(has_empty_result(grouped({5, 9}, {9, 6}, none).problem));
  EXPECT_TRUE(has_empty_result(grouped({0, 4}, {3, 4, 6}, {.offsets = three}).problem));
}

TEST(Grouped, ABiasHasALineForEachGroup) {
  const auto bias = [](const Axes& a, const Axes& b, const Groups& groups, const Axes& shape) {
    return *grouped(a, b, groups, {.bias = dense(3, shape)}).problem.bias;
  };
  EXPECT_EQ(bias({3, 4}, {3, 4, 6}, {.offsets = three}, {3, 6}), (Layout{float32, 16, 0, 1, {6}}));
  EXPECT_EQ(bias({9, 4}, {3, 4, 6}, {.offsets = three}, {6}), (Layout{float32, 16, 0, 1}));
  EXPECT_EQ(bias({3, 5, 4}, {4, 9}, {.offsets = three}, {3, 5}), (Layout{float32, 16, 1, 0, {5}}));
  EXPECT_EQ(bias({3, 5, 4}, {4, 9}, {.offsets = three}, {1, 5}), (Layout{float32, 16, 1, 0}));
  EXPECT_EQ(bias({3, 5, 4}, {4, 9}, {.offsets = three}, {9}), (Layout{float32, 16, 0, 1}));
  EXPECT_REFUSED(bias({3, 5, 4}, {4, 9}, {.offsets = three}, {5}), invalid_argument, "(3, 5)", "(1, 5)",
                 "(9,)");
  EXPECT_EQ(bias({3, 3, 4}, {3, 4, 6}, {}, {3, 6}), (Layout{float32, 16, 0, 1, {6}}));
  EXPECT_REFUSED(bias({9, 4}, {3, 4, 6}, {.offsets = three}, {9, 6}), invalid_argument, "(3, 6)", "as c");
}

TEST(Grouped, MistakesAreNamed) {
  const auto ragged_m = [](const Groups& groups) { return grouped({9, 4}, {3, 4, 6}, groups); };
  EXPECT_REFUSED(ragged_m({}), invalid_argument, "without offsets");
  EXPECT_REFUSED(ragged_m({.counts = three}), invalid_argument, "with counts");
  EXPECT_REFUSED(ragged_m({.offsets = three, .counts = three}), invalid_argument, "both");
  EXPECT_REFUSED(ragged_m({.offsets = dense(5, {4}, int32)}), invalid_argument, "3 groups", "offsets has 4");
  EXPECT_REFUSED(ragged_m({.offsets = dense(5, {1, 3}, int32)}), invalid_argument, "must be a vector");
  EXPECT_REFUSED(ragged_m({.offsets = dense(5, {3})}), invalid_type, "offsets has dtype float32");
  EXPECT_REFUSED(ragged_m({.offsets = on_gpu(dense(5, {3}, int32))}), invalid_argument,
                 "offsets is on device");
  EXPECT_REFUSED(ragged_m({.offsets = dense(2, {3}, int32)}), invalid_argument, "shares memory with offsets");
  EXPECT_REFUSED(ragged_m({.offsets = three, .rows = dense(6, {9}, uint8)}), invalid_type, "rows has dtype");
  EXPECT_REFUSED(ragged_m({.offsets = three, .rows = dense(2, {9}, int32)}), invalid_argument,
                 "memory with rows");
  EXPECT_REFUSED(ragged_m({.offsets = three, .row_weights = dense(6, {8})}), invalid_argument,
                 "must be (9,)");
  EXPECT_REFUSED(ragged_m({.offsets = three, .row_weights = dense(6, {9}, float64)}), invalid_type,
                 "row_weights");
  EXPECT_REFUSED(ragged_m({.offsets = three, .row_weights = dense(2, {9})}), invalid_argument,
                 "with row_weights");

  EXPECT_REFUSED(grouped({3, 5, 4}, {3, 4, 6}, {.offsets = three}), invalid_argument, "with offsets");
  EXPECT_REFUSED(grouped({3, 5, 4}, {3, 4, 6}, {.counts = on_gpu(dense(5, {3}, int32))}), invalid_argument,
                 "counts is on device");
  EXPECT_REFUSED(grouped({3, 5, 4}, {1, 4, 6}, {}), invalid_argument, "1 groups, but a has 3");
  EXPECT_REFUSED(grouped({3, 5, 4}, {4, 9}, {.offsets = three, .rows = three}), invalid_argument,
                 "rows is given");
  EXPECT_REFUSED(grouped({5, 9}, {9, 6}, {.offsets = three, .rows = three}), invalid_argument,
                 "rows has 3 entries", "each column of a");
  EXPECT_REFUSED(grouped({5, 3}, {0, 6}, {.offsets = three, .rows = three}), invalid_argument,
                 "b has no row");
  EXPECT_REFUSED(grouped(dense(0, {5, 3}, int8), dense(1, {9, 6}, int8), {.offsets = three, .rows = three}),
                 invalid_type, "rows is given", "b has dtype int8");
  EXPECT_REFUSED(grouped({3, 5, 4}, {3, 4, 6}, {.row_weights = dense(6, {3, 5})}), invalid_argument,
                 "row_weights");
  EXPECT_REFUSED(grouped({0, 4}, {3, 4, 6}, {.offsets = three, .rows = three}), invalid_argument, "no row");
  EXPECT_REFUSED(grouped({3, 5, 4}, {4, 8}, {.offsets = three}, {.activation = Activation::swiglu}),
                 invalid_argument, "ragged N");
  EXPECT_REFUSED(describe(dense(0, {9, 4}, int8), dense(1, {3, 4, 6}, int8),
                          {.offsets = three, .row_weights = dense(6, {9})}, dense(2, {9, 6}, int32)),
                 invalid_type, "row_weights", "floating-point out");
  const Sparse tokens = {4, padded(0, {9, 2}, float32), padded(3, {9, 1})};
  EXPECT_REFUSED(grouped(tokens, dense(1, {3, 4, 6}), {.offsets = three}), invalid_type, "a is Sparse");
  EXPECT_REFUSED(grouped_linear(dense(0, {9, 4}), dense(1, {3, 4, 6}), {.offsets = three}, dense(2, {9, 6})),
                 invalid_argument, "use grouped_matmul()");
  EXPECT_REFUSED(grouped_linear(dense(0, {9, 4}), dense(1, {6, 4}), {.offsets = three}, dense(2, {9, 6})),
                 invalid_argument, "[G, N, K]");
}

TEST(Grouped, ScalesAlongARaggedKRestartWithEachGroup) {
  const auto blocks = [](const Axes& scale, Block block) {
    const Scaled a = {dense(0, {5, 100}, int8), dense(3, scale), block};
    const Scaled b = {dense(1, {100, 6}, int8), dense(4, {3, 2, 6}), {32, 1}};
    return grouped(a, b, {.offsets = three}).problem.grouping->scale_blocks;
  };
  using Blocks = std::array<std::int64_t, 2>;
  EXPECT_EQ(blocks({3, 5, 4}, {1, 32}), (Blocks{4, 2}));
  EXPECT_EQ(blocks({5, 1}, {1, -1}), (Blocks{1, 2}));
  EXPECT_EQ(blocks({}, {}), (Blocks{1, 2}));
  EXPECT_EQ(blocks({5, 6}, {1, 32}), (Blocks{4, 2}));
  for (const Axes& scale : {Axes{5, 4}, Axes{3, 5, 5}, Axes{1, 5, 4}, Axes{3, 1, 4}}) {
    EXPECT_REFUSED(blocks(scale, {1, 32}), invalid_argument, "a.scale", "needs (3, 5, 4)",
                   "Compact scales have shape (5, 6)");
  }
}

class Indices : public Runtime {
 protected:
  template <class Index>
  [[nodiscard]] View host(const std::vector<Index>& values) const {
    return {values.data(), sizeof(Index) == 4 ? int32 : int64, {std::ssize(values)}, device_};
  }

  [[nodiscard]] MutableView array(int region, const Axes& shape, DType dtype = float32) const {
    return {address(region), dtype, shape, device_};
  }

  void run(const Axes& a, const Axes& b, const Groups& groups) const {
    grouped_matmul(array(0, a), array(1, b), groups, array(2, result_shape(a, b, groups)));
  }

  void run_offsets(const std::vector<int>& offsets) const {
    run({9, 4}, {3, 4, 6}, {.offsets = host(offsets)});
  }

  Device device_ = Device::cuda();
};

TEST_F(Indices, AreAlwaysCheckedOnTheCpu) {
  device_ = Device::cpu();
  EXPECT_REFUSED(run({0, 4}, {1, 4, 6}, {.offsets = host(std::vector{1})}), invalid_argument,
                 "offsets[0] is 1");
}

TEST_F(Indices, AreLeftOnAGpuUnlessTheSettingIsOn) {
  run_offsets({5, 2, 99});
  EXPECT_EQ(record_.copies + record_.waits, 0);
  config::set("check_indices", true);
  run_offsets({0, 9, 9});
  EXPECT_EQ(record_.waits, 1);
  record_.is_capturing = true;
  EXPECT_REFUSED(run_offsets({0, 9, 9}), invalid_argument, "check_indices", "captured");
  EXPECT_EQ(record_.runs, 2);
}

TEST_F(Indices, BadOnesAreNamedBeforeAnythingRuns) {
  config::set("check_indices", true);
  EXPECT_REFUSED(run_offsets({-1, 2, 3}), invalid_argument, "offsets[0] is -1");
  EXPECT_REFUSED(run_offsets({2, 5, 10}), invalid_argument, "offsets[2] is 10", "0 to 9");
  EXPECT_REFUSED(run_offsets({5, 2, 2}), invalid_argument, "offsets[1] is 2", "running sum");
  const std::vector<std::int64_t> wide = {1, std::int64_t{1} << 32};
  EXPECT_REFUSED(run({2, 5, 4}, {2, 4, 6}, {.counts = host(wide)}), invalid_argument,
                 "counts[1] is 4294967296");
  EXPECT_REFUSED(run({1, 5, 4}, {4, 3}, {.offsets = host(std::vector{4})}), invalid_argument, "0 to 3");

  const std::vector rows = {8, 0, 9};
  const auto gather = [&](int end) {
    run({9, 4}, {1, 4, 6}, {.offsets = host(std::vector{end}), .rows = host(rows)});
  };
  EXPECT_REFUSED(gather(3), invalid_argument, "rows[2] is 9", "0 to 8");

  const Scaled a = {array(0, {5, 100}, int8), array(3, {2, 5, 2}), {1, 32}};
  const auto split_at = [&](int end) {
    grouped_matmul(a, array(1, {100, 6}, int8), {.offsets = host(std::vector{end, 100})},
                   array(2, {2, 5, 6}));
  };
  EXPECT_REFUSED(split_at(35), invalid_argument, "offsets[1]", "length 65", "a.scale has only 2");
  EXPECT_EQ(record_.runs, 0);
  gather(2);
  split_at(36);
  EXPECT_EQ(record_.runs, 2);
}

TEST_F(Indices, MayHaveAnyStride) {
  config::set("check_indices", true);
  std::vector<int> memory(2001, -1);
  memory[0] = memory[1] = 1;
  memory[2] = memory[1000] = 2;
  memory[4] = memory[2000] = 3;
  const auto run_from = [&](std::size_t first, std::int64_t stride) {
    run({9, 4}, {3, 4, 6}, {.offsets = View(&memory[first], int32, {3}, {stride}, device_)});
  };
  for (const std::int64_t stride : {0, 2, 1000}) EXPECT_NO_THROW(run_from(0, stride));
  EXPECT_REFUSED(run_from(4, -2), invalid_argument, "offsets[1] is 2, less than the 3");
  EXPECT_REFUSED(run_from(2000, -1000), invalid_argument, "offsets[1] is 2, less than the 3");
}

}  // namespace
}  // namespace tilemul::test
