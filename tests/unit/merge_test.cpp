// Merging batch axes and pairing gated columns must leave each element of out with the same inputs.
#include <algorithm>
#include <random>

#include "core/checks.hpp"
#include "core/problem.hpp"
#include "views.hpp"

namespace tilemul::test {
namespace {

TEST(Merge, MergesAxesWhereTheStridesAllow) {
  const auto sizes = [](const Description& call) {
    return std::array<std::int64_t, 3>{call.problem.batch_axes, call.problem.batch_count(), call.problem.m};
  };
  using Sizes = std::array<std::int64_t, 3>;
  EXPECT_EQ(Call({5, 7, 2, 3}, {3, 4})().problem, Call({70, 3}, {3, 4})().problem);
  EXPECT_EQ(Call({5, 1, 3}, {1, 3, 4})().problem, Call({5, 3}, {3, 4})().problem);
  EXPECT_EQ(sizes(Call({5, 1, 7, 2, 3}, {5, 1, 7, 3, 4})()), (Sizes{1, 35, 2}));
  EXPECT_EQ(sizes(Call({5, 1, 2, 3}, {7, 3, 4})()), (Sizes{2, 35, 2}));
  EXPECT_EQ(sizes(Call({5, 7, 1, 3}, {7, 3, 4})()), (Sizes{1, 7, 5}));

  const Call call({5, 2, 3}, {3, 4});
  EXPECT_EQ(sizes(call({.bias = dense(3, {4})})), (Sizes{0, 1, 10}));
  EXPECT_EQ(sizes(call({.c = dense(3, {2, 4})})), (Sizes{1, 5, 2}));
  EXPECT_EQ(sizes(call({.c = dense(3, {2, 4}), .beta = 0})), (Sizes{0, 1, 10}));
}

TEST(Merge, MergesScaledRowsOnlyWhereEachKeepsItsScale) {
  const View w = dense(1, {256, 4}, DType::int8);
  const auto merged = [&](const Axes& shape, const View& scale, Block block, const Operand& b) {
    const Scaled x = {dense(0, shape, DType::int8), scale, block};
    return describe(x, b, dense(2, result_shape(shape, b.shape()))).problem;
  };
  EXPECT_EQ(merged({5, 3, 256}, dense(3, {5, 3, 2}), {1, 128}, w),
            merged({15, 256}, dense(3, {15, 2}), {1, 128}, w));
  EXPECT_EQ(merged({5, 1, 256}, dense(3, {5, 1, 1}), {1, -1}, w),
            merged({5, 256}, dense(3, {5, 1}), {1, -1}, w));
  EXPECT_EQ(merged({5, 3, 256}, dense(3, {}), {}, w), merged({15, 256}, dense(3, {}), {}, w));

  EXPECT_EQ(merged({5, 3, 256}, dense(3, {3, 2}), {1, 128}, w).m, 3);
  EXPECT_EQ(merged({5, 3, 256}, dense(3, {5, 2, 1}), {2, -1}, w).m, 3);
  EXPECT_EQ(merged({5, 1, 256}, dense(3, {5, 1, 1}), {}, w).m, 1);
  EXPECT_EQ(merged({5, 1, 256}, dense(3, {}), {},
                   Scaled{View(w.data, w.dtype, {5, 256, 4}, {0, 4, 1}, w.device), dense(4, {5, 1, 1}), {}})
                .m,
            1);

  const Problem batches = merged({2, 5, 3, 256}, dense(3, {2, 5, 2, 1}), {2, -1}, w);
  EXPECT_EQ(batches.batch_shape[0], 10);
  EXPECT_EQ(batches.a_encoding.scale->batch_strides[0], 2);
}

// For one element of out: its offset, then those of the row of a, and of the gate and up columns of b and
// bias.
using Visit = std::array<std::int64_t, 6>;

std::vector<Visit> visits_of(const Problem& problem) {
  std::vector<Visit> visits;
  for (std::int64_t element = 0; element < problem.batch_count() * problem.m * problem.n; ++element) {
    const auto offset = [&](const Layout& layout, bool along_rows, bool along_columns) {
      std::int64_t rest = element / problem.n / problem.m;
      std::int64_t sum = (along_rows ? element / problem.n % problem.m * layout.row_stride : 0) +
                         (along_columns ? element % problem.n * layout.column_stride : 0);
      for (std::size_t axis = 0; axis < max_batch_axes; rest /= problem.batch_shape[axis++]) {
        sum += rest % problem.batch_shape[axis] * layout.batch_strides[axis];
      }
      return sum;
    };
    const Layout bias = problem.bias.value_or(Layout{});
    const std::int64_t b_gate = offset(problem.b, false, true);
    const std::int64_t bias_gate = offset(bias, true, true);
    visits.push_back({offset(problem.out, true, true), offset(problem.a, true, false), b_gate,
                      b_gate + problem.b.up_offset, bias_gate, bias_gate + bias.up_offset});
  }
  std::ranges::sort(visits);
  return visits;
}

// The same, from views of one rank.
std::vector<Visit> visits_of(const Call& call, const View& bias, const Options& options) {
  const int last = call.out.shape.size() - 1;
  const std::int64_t width = call.out.shape[last];
  std::vector<Visit> visits;
  for (std::int64_t element = 0; element < contiguous_strides(call.out.shape)[0] * call.out.shape[0];
       ++element) {
    const auto offset = [&](const View& view, std::int64_t column, bool along_rows = true) {
      std::int64_t sum = view.shape[last] > 1 ? column * view.strides[last] : 0;
      std::int64_t rest = element / width;
      for (int axis = last - 1; axis >= 0; rest /= call.out.shape[axis--]) {
        if (view.shape[axis] > 1 && (along_rows || axis < last - 1))
          sum += rest % call.out.shape[axis] * view.strides[axis];
      }
      return sum;
    };
    const std::int64_t column = element % width;
    const bool interleaved = options.gate_layout == GateLayout::interleaved;
    const std::int64_t gate = interleaved ? 2 * column : column;
    const std::int64_t up = gate + (is_gated(options.activation) ? (interleaved ? 1 : width) : 0);
    visits.push_back({offset(call.out, column), offset(call.a, 0), offset(call.b, gate, false),
                      offset(call.b, up, false), offset(bias, gate), offset(bias, up)});
  }
  std::ranges::sort(visits);
  return visits;
}

// Mostly dense, since those merge; sometimes padded, reversed or permuted.
MutableView random_view(std::mt19937& random, int region, const Axes& shape) {
  std::vector<int> order;
  for (int axis = shape.size(); axis-- > 0;) order.push_back(axis);
  if (random() % 4 == 0) std::ranges::shuffle(order, random);
  Axes strides = shape;
  std::int64_t stride = 1;
  for (const int axis : order) {
    if (random() % 12 == 0) stride += 1;
    strides[axis] = random() % 12 == 0 ? -stride : stride;
    stride *= shape[axis];
  }
  return strided(region, shape, strides);
}

TEST(Merge, MergingAndGatingKeepEveryElementWithItsInputs) {
  std::mt19937 random(1);
  int merged = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const auto extent = [&random] { return static_cast<std::int64_t>(random() % 3 + 1); };
    const auto or_one = [&random](std::int64_t full) { return random() % 3 == 0 ? full : 1; };
    Axes a;
    Axes b;
    for (auto axes = random() % 5; axes > 0; --axes) {
      const std::int64_t batch = extent();
      a.push_back(random() % 4 == 0 ? 1 : batch);
      b.push_back(or_one(batch));
    }
    for (const std::int64_t size : {extent(), std::int64_t{2}}) a.push_back(size);
    for (const std::int64_t size : {std::int64_t{2}, 2 * extent()}) b.push_back(size);
    Axes bias_shape;
    for (const std::int64_t full : result_shape(a, b)) bias_shape.push_back(or_one(full));

    const View bias = random_view(random, 3, bias_shape);
    const Options options = {.bias = bias,
                             .activation = trial % 3 == 0 ? Activation::none : Activation::swiglu,
                             .gate_layout = trial % 3 == 2 ? GateLayout::interleaved : GateLayout::halves};
    Call call;
    call.a = random_view(random, 0, a);
    call.b = random_view(random, 1, b);
    call.out = random_view(random, 2, result_shape(a, b, options.activation));
    const Problem problem = call(options).problem;
    ASSERT_EQ(visits_of(problem), visits_of(call, bias, options)) << problem_text(problem);
    ASSERT_NO_THROW(check_problem(problem));
    merged += problem.m > a[a.size() - 2] ? 1 : 0;
  }
  EXPECT_GT(merged, 300);
}

}  // namespace
}  // namespace tilemul::test
