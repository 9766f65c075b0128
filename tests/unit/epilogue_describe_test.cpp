// A call with an epilogue program: its shapes, types and overlap, and the merging of its axes.
#include "core/checks.hpp"
#include "core/text.hpp"
#include "runtime/prepare.hpp"
#include "views.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using enum GateLayout;
using X = const Expression&;

Epilogue adding() { return Epilogue({Expression::accumulator() + Expression::argument(0)}, {"residual"}); }

Epilogue taking() {
  const Expression taken = ops::take(Expression::argument(0), Expression::argument(1));
  return Epilogue({Expression::accumulator() * taken}, {"cosines", "positions"});
}

// The product, and then this.
Epilogue also(const EpilogueResult& result) { return Epilogue({Expression::accumulator(), result}, {}); }

Expression acc() { return Expression::accumulator(); }

TEST(EpilogueDescribe, GivesEachResultItsShape) {
  using Shapes = std::vector<Axes>;
  const Epilogue epilogue([](X x) {
    const Expression half = ops::split(x, halves).first;
    return Results{half, x, ops::sum(x, -1), ops::max(x, -2), ops::quantize(half, int8, {4, 2})};
  });
  EXPECT_EQ(result_shapes({7, 5, 3}, {3, 6}, epilogue),
            (Shapes{{7, 5, 3}, {7, 5, 6}, {7, 5}, {7, 6}, {7, 5, 3}, {7, 2, 2}}));
  const Groups groups{.offsets = dense(3, {2}, int32)};
  EXPECT_EQ(result_shapes({5, 3}, {2, 3, 6}, groups, epilogue),
            (Shapes{{5, 3}, {5, 6}, {5}, {2, 6}, {5, 3}, {2, 2}}));
  EXPECT_EQ(result_shapes({2, 5, 3}, {3, 6}, groups, also(ops::sum(acc(), -1))), (Shapes{{5, 6}, {2, 5}}));

  EXPECT_REFUSED(result_shapes({5, 3}, {3, 7}, epilogue), invalid_argument, "7 columns", "even");
  EXPECT_REFUSED(result_shapes({5, 3}, {3}, also(ops::join(acc(), acc(), halves))), invalid_argument,
                 "b is a vector");
  EXPECT_REFUSED(result_shapes({2, 5, 3}, {3, 6}, groups, epilogue), invalid_argument, "offsets divide them");
  EXPECT_REFUSED(result_shapes({3}, {3, 6}, also(ops::sum(acc(), -2))), invalid_argument, "axis -2",
                 "a is a vector");
  EXPECT_REFUSED(result_shapes({5, 3}, {3}, also(ops::sum(acc(), -1))), invalid_argument, "axis -1",
                 "b is a vector");
  EXPECT_REFUSED(result_shapes({3}, {3, 6}, also(ops::quantize(acc(), int8, {}))), invalid_argument,
                 "quantises", "a is a vector");
}

TEST(EpilogueDescribe, RefusesArraysOfTheWrongShape) {
  const Call call;
  const View positions = dense(4, {2}, int32);
  for (const Axes& shape : {Axes{}, Axes{4}, Axes{2, 1}, Axes{2, 4}})
    EXPECT_NO_THROW(call({.epilogue = adding()(dense(3, shape))}));
  EXPECT_REFUSED(call({.epilogue = adding()(dense(3, {2}))}), invalid_argument, "residual has shape (2,)",
                 "(2, 1)");
  EXPECT_REFUSED(call({.epilogue = adding()()}), invalid_argument, "takes 1 arguments, but has 0");
  EXPECT_REFUSED(call({.epilogue = EpilogueCall{}}), invalid_argument, "no program");

  EXPECT_NO_THROW(call({.epilogue = taking()(dense(3, {9, 2}), positions)}));
  for (const Axes& shape : {Axes{4}, Axes{0, 4}, Axes{9, 3}, Axes{9, 0}})
    EXPECT_REFUSED(call({.epilogue = taking()(dense(3, shape), positions)}), invalid_argument, "cosines",
                   "divides 4");
  EXPECT_REFUSED(call({.epilogue = taking()(dense(3, {9, 4}), dense(4, {3}, int32))}), invalid_argument,
                 "positions has shape (3,)", "must be (2,)");
  EXPECT_REFUSED(call({.epilogue = taking()(1, positions)}), invalid_type, "cosines is a number");

  const EpilogueCall summing = also(ops::sum(acc(), -1))();
  EXPECT_REFUSED(call({.epilogue = summing}), invalid_argument, "stores 2 arrays", "are 1");
  EXPECT_REFUSED(call({.epilogue = summing, .results = {dense(3, {4})}}), invalid_argument,
                 "results[0] has shape (4,)", "(2,)");
  EXPECT_REFUSED(call({.results = {dense(3, {2})}}), invalid_argument, "no epilogue");
}

TEST(EpilogueDescribe, RefusesArraysOfTheWrongType) {
  const Call call;
  const auto storing = [&call](const EpilogueResult& result, const std::vector<MutableView>& results) {
    return call({.epilogue = also(result)(), .results = results});
  };
  const EpilogueResult quantized = ops::quantize(acc(), int8, {1, 4});
  EXPECT_REFUSED(call({.epilogue = adding()(dense(3, {4}, float8_e8m0fnu))}), invalid_type, "residual");
  EXPECT_REFUSED(call({.epilogue = taking()(dense(3, {9, 4}), dense(4, {2}))}), invalid_type, "positions",
                 "int32");
  EXPECT_REFUSED(storing(acc(), {dense(3, {2, 4}, int32)}), invalid_type, "results[0]", "int32");
  EXPECT_REFUSED(storing(ops::cast(acc(), float16), {dense(3, {2, 4})}), invalid_type, "results[0]",
                 "float16");
  EXPECT_REFUSED(storing(ops::sum(acc(), -1), {dense(3, {2}, bfloat16)}), invalid_type, "results[0]",
                 "float32");
  EXPECT_REFUSED(storing(quantized, {dense(3, {2, 4}), dense(4, {2, 1})}), invalid_type, "results[0]",
                 "int8");
  EXPECT_REFUSED(storing(quantized, {dense(3, {2, 4}, int8), dense(4, {2, 1}, float16)}), invalid_type,
                 "results[1]");
  EXPECT_REFUSED(Call({2, 3}, {3, 4}, float64)(
                     {.epilogue = also(quantized)(), .results = {dense(3, {2, 4}, int8), dense(4, {2, 1})}}),
                 invalid_type, "float64 product");
}

TEST(EpilogueDescribe, RefusesTheKeywords) {
  const View row = dense(3, {4});
  for (auto [keyword, options] : {std::pair<const char*, Options>("bias", {.bias = row}),
                                  {"c", {.c = row}},
                                  {"alpha", {.alpha = 2.0}},
                                  {"beta", {.beta = 0}},
                                  {"activation", {.activation = Activation::relu}},
                                  {"gate_layout", {.gate_layout = interleaved}},
                                  {"out_scale", {.out_scale = 2.0}}}) {
    options.epilogue = adding()(1);
    EXPECT_TRUE(refuses([&call = options] { Call()(call); }, ErrorCode::invalid_argument,
                        {concat("both epilogue and ", keyword, " are")}));
  }
}

TEST(EpilogueDescribe, CountsOnlyAsFarAsFloat32Does) {
  constexpr std::int64_t most = 1 << 24;
  const EpilogueCall rows = Epilogue({acc() + ops::row()}, {})();
  const EpilogueCall columns = Epilogue({acc() + ops::column()}, {})();
  EXPECT_NO_THROW(Call({most, 1}, {1, 1})({.epilogue = rows}));
  EXPECT_REFUSED(Call({most + 1, 1}, {1, 1})({.epilogue = rows}), invalid_argument, "row()", "16777217 rows");
  EXPECT_REFUSED(Call({1, 1}, {1, most + 1})({.epilogue = columns}), invalid_argument, "column()");
}

TEST(EpilogueDescribe, LetsOnlyAnArgumentBeItsResult) {
  const Call call({4, 3}, {3, 4});
  EXPECT_NO_THROW(call({.epilogue = adding()(call.out)}));
  for (const View& other : {View(call.out.transposed()), View(dense(2, {4})), View(dense(2, {4, 4}, int32)),
                            View(strided(2, {4, 4}, {4, 1}, 4))}) {
    EXPECT_REFUSED(call({.epilogue = adding()(other)}), invalid_argument, "out shares memory with residual");
  }
  EXPECT_REFUSED(call({.epilogue = taking()(call.out, dense(4, {4}, int32))}), invalid_argument,
                 "out shares memory with cosines");
  EXPECT_REFUSED(call({.epilogue = also(-acc())(), .results = {call.out}}), invalid_argument,
                 "results[0] shares memory with out");
  EXPECT_REFUSED(call({.epilogue = also(-acc())(), .results = {strided(3, {4, 4}, {0, 1})}}),
                 invalid_argument, "results[0] overlaps itself");

  const MutableView line = dense(3, {4});
  const Epilogue summing([](X x, X y) { return Results{x, ops::sum(x + y, -2)}; });
  EXPECT_REFUSED(call({.epilogue = summing(line), .results = {line}}), invalid_argument,
                 "results[0] shares memory with argument 0");
}

TEST(EpilogueDescribe, MergesBatchesIntoRowsOnlyWhereRowsAreIndependent) {
  const Call call({5, 2, 3}, {3, 4});
  const auto rows = [&call](const EpilogueCall& epilogue, const std::vector<MutableView>& results = {}) {
    return call({.epilogue = epilogue, .results = results}).problem.m;
  };
  EXPECT_EQ(call({.epilogue = adding()(dense(3, {5, 2, 4}))}).problem,
            Call({10, 3}, {3, 4})({.epilogue = adding()(dense(3, {10, 4}))}).problem);
  EXPECT_EQ(rows(adding()(dense(3, {2, 4}))), 2);
  EXPECT_EQ(rows(taking()(dense(3, {9, 4}), dense(4, {5, 2}, int64))), 10);
  EXPECT_EQ(rows(taking()(dense(3, {9, 4}), dense(4, {2}, int64))), 2);
  EXPECT_EQ(rows(Epilogue({acc() + ops::row()}, {})()), 2);
  EXPECT_EQ(rows(also(ops::sum(acc(), -1))(), {dense(3, {5, 2})}), 10);
  EXPECT_EQ(rows(also(ops::sum(acc(), -2))(), {dense(3, {5, 4})}), 2);
  const MutableView data = dense(3, {5, 2, 4}, int8);
  EXPECT_EQ(rows(also(ops::quantize(acc(), int8, {1, 4}))(), {data, dense(4, {5, 2, 1})}), 10);
  EXPECT_EQ(rows(also(ops::quantize(acc(), int8, {2, 4}))(), {data, dense(4, {5, 1, 1})}), 2);
}

TEST(EpilogueDescribe, FirstRowsAreWhatFewerRowsWouldGive) {
  const Epilogue epilogue([](X x, X residual, X table, X index) {
    const Expression value = x + residual * ops::take(table, index);
    return Results{value, ops::sum(value, -1), ops::sum(value, -2), ops::quantize(value, int8, {4, 2})};
  });
  const auto problem = [&epilogue](std::int64_t m) {
    return Call({m, 3},
                {3, 4})({.epilogue = epilogue(dense(3, {m, 4}), dense(4, {9, 4}), dense(5, {m}, int32)),
                         .results = {dense(6, {m}), dense(7, {4}), dense(8, {m, 4}, int8),
                                     dense(9, {(m + 3) / 4, 2})}})
        .problem;
  };
  for (const std::int64_t m : {1, 2, 4, 5}) EXPECT_EQ(runtime::first_rows(problem(20), m), problem(m)) << m;
}

TEST(EpilogueDescribe, RefusesAProblemThatWasTamperedWith) {
  const Problem good = Call()({.epilogue = adding()(dense(3, {4}))}).problem;
  for (const auto tamper : std::initializer_list<void (*)(Problem&)>{
           [](Problem& problem) { problem.epilogue->program = nullptr; },
           [](Problem& problem) { problem.epilogue->inputs.clear(); },
           [](Problem& problem) { problem.epilogue->inputs[0].slot = 999; },
           [](Problem& problem) { problem.epilogue->outputs[0].layout.reset(); },
           [](Problem& problem) { problem.activation = Activation::relu; }}) {
    Problem problem = good;
    tamper(problem);
    EXPECT_REFUSED(check_problem(problem), invalid_argument, "malformed", "epilogue");
  }
}

}  // namespace
}  // namespace tilemul::test
