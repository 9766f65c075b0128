// Recording an epilogue program: what it is lowered to, its limits, and its text.
#include <utility>

#include "core/epilogue_program.hpp"
#include "core/text.hpp"
#include "support.hpp"

namespace tilemul::test {
namespace {

using enum DType;
using enum GateLayout;
using X = const Expression&;

const Expression& acc() {
  static const Expression product = Expression::accumulator();
  return product;
}

std::string text_of(const Results& results, std::vector<std::string> names = {}) {
  return to_string(Epilogue(results, std::move(names)));
}

TEST(EpilogueProgram, PrintsEachOperationOnce) {
  const Expression x = Expression::argument(0);
  EXPECT_EQ(
      text_of({acc() + x, ops::cast((acc() + x) * 0.5, float16), ops::sum(acc() + x, -1)}, {"residual"}),
      "t0 = add(acc, residual)\n"
      "t1 = multiply(t0, 0.5)\n"
      "store t0\n"
      "store cast(t1, float16)\n"
      "store sum(t0, axis=-1)");
  EXPECT_EQ(text_of({ops::quantize(ops::silu(acc(), 1.5), int8, {1, 32}, float8_e8m0fnu),
                     ops::logsumexp(ops::take(x, Expression::argument(1)), -2), ops::max(ops::row(), -1)},
                    {"table", "index"}),
            "t0 = silu(acc, 1.5)\n"
            "store quantize(t0, int8, (1, 32), float8_e8m0fnu, power_of_two)\n"
            "store logsumexp(take(table, index), axis=-2)\n"
            "store max(row(), axis=-1)");
}

TEST(EpilogueProgram, LowersWhatHasNoOperationOfItsOwn) {
  EXPECT_EQ(text_of({acc() > 1}), text_of({1 < acc()}));
  EXPECT_EQ(text_of({acc() >= 1}), text_of({1 <= acc()}));
  EXPECT_EQ(text_of({!acc()}), "t0 = equal(acc, 0)\nstore t0");
  EXPECT_EQ(text_of({ops::relu(acc())}), "t0 = maximum(acc, 0)\nstore t0");
  EXPECT_EQ(text_of({acc() & 2}), "t0 = not_equal(2, 0)\nt1 = where(acc, t0, 0)\nstore t1");
  EXPECT_EQ(text_of({acc() | 2}), "t0 = not_equal(2, 0)\nt1 = where(acc, 1, t0)\nstore t1");
}

TEST(EpilogueProgram, TellsConstantsApartByTheirBits) {
  const auto count = [](double x, double y) {
    return Epilogue({acc() * x, acc() * y}, {}).program()->instructions.size();
  };
  EXPECT_EQ(count(0.0, -0.0), 5);
  EXPECT_EQ(count(__builtin_nan(""), __builtin_nan("")), 3);
}

TEST(EpilogueProgram, LowersPairsToHalves) {
  const Expression x = Expression::argument(0);
  const auto [gate, up] = ops::split(acc() + x, interleaved);
  EXPECT_EQ(text_of({gate * up, acc()}, {"bias"}),
            "t0 = add(split(acc, interleaved)[0], split(bias, interleaved)[0])\n"
            "t1 = add(split(acc, interleaved)[1], split(bias, interleaved)[1])\n"
            "t2 = multiply(t0, t1)\n"
            "store t2\n"
            "store join(split(acc, interleaved)[0], split(acc, interleaved)[1], interleaved)");
  EXPECT_EQ(text_of({ops::split(ops::join(acc(), -acc(), halves), halves).first}), "store acc");
  EXPECT_EQ(text_of({ops::join(acc(), acc(), halves) + ops::column()}),
            "t0 = add(acc, column())\n"
            "t1 = add(column(), column_count())\n"
            "t2 = add(acc, t1)\n"
            "store join(t0, t2, halves)");
}

TEST(EpilogueProgram, RefusesWidthsThatDoNotGoTogether) {
  const Expression half = ops::split(acc(), halves).first;
  const Expression twice = ops::join(acc(), acc(), halves);
  EXPECT_REFUSED(half + acc(), invalid_argument, "twice the columns of the other", "split the wider");
  EXPECT_REFUSED(ops::split(half, halves), invalid_argument, "three widths");
  EXPECT_REFUSED(ops::join(twice, twice, halves), invalid_argument, "three widths");
  EXPECT_REFUSED(text_of({half, twice}), invalid_argument, "three widths");
  EXPECT_REFUSED(text_of({half + ops::split(acc(), interleaved).first}), invalid_argument, "one layout");
  EXPECT_REFUSED(text_of({ops::split(twice, interleaved).first}), invalid_argument, "one layout");
  EXPECT_REFUSED(ops::split(acc(), static_cast<GateLayout>(7)), invalid_argument, "GateLayout");
}

TEST(EpilogueProgram, RefusesBadOperands) {
  const Expression x = Expression::argument(0);
  EXPECT_REFUSED(ops::sum(acc(), 0), invalid_argument, "axis is 0", "-1", "-2");
  EXPECT_REFUSED(ops::take(x + 1, x), invalid_argument, "must be arguments");
  EXPECT_REFUSED(ops::take(x, ops::row()), invalid_argument, "must be arguments");
  EXPECT_REFUSED(ops::cast(acc(), int8), invalid_type, "cast's result", "int8");
  EXPECT_REFUSED(ops::quantize(acc(), float16, {}), invalid_type, "quantize's result", "float16");
  EXPECT_REFUSED(ops::quantize(acc(), int8, {}, int8), invalid_type, "quantize's scale", "int8");
  EXPECT_REFUSED(ops::quantize(acc(), int8, {1, 0}), invalid_argument, "block is (1, 0)");
  EXPECT_REFUSED(text_of({acc()}, {"gain"}), invalid_argument, "depends on gain", "remove");
  EXPECT_REFUSED(Epilogue([](X product, X /*unused*/) { return product; }), invalid_argument, "argument 0");
  EXPECT_REFUSED(text_of({x}), invalid_argument, "another epilogue");
}

TEST(EpilogueProgram, ReachesItsLimitsAndNoFurther) {
  EXPECT_NO_THROW(text_of(Results(Epilogue::max_results, acc())));
  EXPECT_REFUSED(text_of(Results(Epilogue::max_results + 1, acc())), invalid_argument, "9 results", "1 to 8");
  EXPECT_REFUSED(text_of({}), invalid_argument, "0 results");

  const auto chain = [](std::size_t length, Expression value) {
    while (length-- > 0) value = -value;
    return value;
  };
  EXPECT_NO_THROW(text_of({chain(Epilogue::max_operations - 1, acc())}));
  EXPECT_REFUSED(text_of({chain(Epilogue::max_operations, acc())}), invalid_argument, "256 operations");
  EXPECT_REFUSED(text_of({chain(130, acc()), chain(130, 1)}), invalid_argument, "256 operations");
  EXPECT_REFUSED(chain(1'000'000, acc()), invalid_argument, "256 operations");

  const auto adding = [](std::size_t count, Expression value) {
    std::vector<std::string> names;
    for (; names.size() < count; names.push_back(concat('x', names.size())))
      value = value + Expression::argument(names.size());
    return Epilogue({value}, names);
  };
  EXPECT_NO_THROW(adding(Epilogue::max_arguments, acc()));
  EXPECT_REFUSED(adding(Epilogue::max_arguments + 1, acc()), invalid_argument, "17 arguments", "16");
  const Expression wide = ops::split(acc() + Expression::argument(0), halves).first;
  EXPECT_REFUSED(adding(Epilogue::max_arguments, wide), invalid_argument, "more than 16 ways");
}

// Each level uses the one below twice, so a walk that forgot its way would take 2^100 steps.
TEST(EpilogueProgram, LowersASharedValueOnce) {
  Expression value = acc();
  for (int level = 0; level < 100; ++level) value = value * value;
  EXPECT_EQ(Epilogue({value}, {}).program()->instructions.size(), 101);
}

}  // namespace
}  // namespace tilemul::test
