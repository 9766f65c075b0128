// Every option, grouped form and epilogue operation reaches its C++ counterpart.
#include "c/epilogue.hpp"
#include "c_support.hpp"
#include "core/epilogue_program.hpp"

namespace tilemul::test {
namespace {

tilemul_scalar number(double value) { return {.number = value, .is_number = 1}; }

class CMultiply : public CApi {
 protected:
  tilemul_status try_linear(const tilemul_options& options, const tilemul_array& out) {
    const tilemul_options sized = with_size(options);
    return tilemul_linear(context_, &c_x_, &c_w_, &out, &sized);
  }

  void compare(const tilemul_options& ours, const Options& theirs, std::int64_t columns = 8) {
    const Both out = output({5, columns});
    EXPECT_OK(try_linear(ours, out.c));
    linear(x_.cpp, w_.cpp, out.cpp, theirs);
  }

  // After the product and two arguments, `last` is expression 3. The second result uses both arguments.
  tilemul_status create(const tilemul_expression& last, const tilemul_result& result = {3}) {
    const tilemul_expression expressions[] = {{TILEMUL_OP_ACCUMULATOR},
                                              {TILEMUL_OP_ARGUMENT},
                                              {.operation = TILEMUL_OP_ARGUMENT, .argument = 1},
                                              last,
                                              {TILEMUL_OP_ADD, {1, 2}}};
    const tilemul_result results[] = {result, {4}};
    tilemul_epilogue* made = nullptr;
    const tilemul_status status = tilemul_epilogue_create(context_, expressions, 5, results, 2, &made);
    epilogue_.reset(made);
    return status;
  }

  void expect_program(const tilemul_expression& last, const EpilogueResult& expected,
                      const tilemul_result& result = {3}) {
    ASSERT_EQ(create(last, result), TILEMUL_OK) << tilemul_message(context_);
    const Expression second = Expression::argument(0) + Expression::argument(1);
    EXPECT_EQ(*epilogue_->recorded.program(),
              *Epilogue({expected, second}, {"argument 0", "argument 1"}).program())
        << to_string(epilogue_->recorded);
  }

  Both x_ = input({5, 16});
  Both w_ = input({8, 16});
  tilemul_operand c_x_ = dense(x_.c);
  tilemul_operand c_w_ = dense(w_.c);
  std::unique_ptr<tilemul_epilogue, void (*)(tilemul_epilogue*)> epilogue_{nullptr, tilemul_epilogue_destroy};
};

TEST_F(CMultiply, TakesEveryKeyword) {
  const Both bias = input({8}), addend = input({5, 8}), scale = input({});
  compare({}, {});
  compare({.bias = bias.c, .alpha = number(0)}, {.bias = bias.cpp, .alpha = 0.0});
  compare({.c = addend.c, .alpha = {.array = scale.c}, .beta = number(0.5), .out_scale = number(3)},
          {.c = addend.cpp, .alpha = scale.cpp, .beta = 0.5, .out_scale = 3.0});
  compare({.c = addend.c, .beta = number(0)}, {});
  compare({.activation = TILEMUL_SWIGLU, .gate_layout = TILEMUL_INTERLEAVED},
          {.activation = Activation::swiglu, .gate_layout = GateLayout::interleaved}, 4);
  for (const auto& [constant, text] : {std::pair(TILEMUL_NO_ACTIVATION, "none"),
                                       {TILEMUL_RELU, "relu"},
                                       {TILEMUL_GELU, "gelu"},
                                       {TILEMUL_GELU_TANH, "gelu_tanh"},
                                       {TILEMUL_SILU, "silu"},
                                       {TILEMUL_SWIGLU, "swiglu"},
                                       {TILEMUL_GEGLU, "geglu"},
                                       {TILEMUL_SWIGLU_CLAMPED, "swiglu_clamped"}}) {
    const Activation activation = parse_activation(text);
    compare({.activation = constant}, {.activation = activation}, is_gated(activation) ? 4 : 8);
  }
}

TEST_F(CMultiply, ReadsStridesAndTransposes) {
  const Both row_major = output({5, 8}), strided = output({5, 8}), flagged = output({5, 8});
  for (const Both* out : {&row_major, &strided, &flagged}) linear(x_.cpp, w_.cpp, out->cpp);
  const tilemul_operand x = dense({x_.c.data, TILEMUL_FLOAT32, 2, {5, 16}});
  const tilemul_operand b = dense({w_.c.data, TILEMUL_FLOAT32, 2, {16, 8}, 1, {1, 16}});
  EXPECT_OK(tilemul_linear(context_, &x, &c_w_, &row_major.c, nullptr));
  EXPECT_OK(tilemul_matmul(context_, &x, &b, &strided.c, nullptr));
  c_w_.is_transposed = 1;
  EXPECT_OK(tilemul_matmul(context_, &x, &c_w_, &flagged.c, nullptr));
}

TEST_F(CMultiply, RunsGroupsAndLists) {
  const Both experts = input({2, 8, 16}), offsets = indices({2}, {1, 3}), rows = indices({3}, {4, 0, 2});
  const Both weights = input({3}), gathered = output({3, 8});
  tilemul_operand b = dense(experts.c);
  const auto ragged =
      with_size(tilemul_groups{.offsets = offsets.c, .rows = rows.c, .row_weights = weights.c});
  EXPECT_OK(tilemul_grouped_linear(context_, &c_x_, &b, &ragged, &gathered.c, nullptr));
  grouped_linear(x_.cpp, experts.cpp, {.offsets = offsets.cpp, .rows = rows.cpp, .row_weights = weights.cpp},
                 gathered.cpp);

  const Both batches = input({2, 4, 8}), masked = output({2, 4, 16});
  const tilemul_operand a = dense(batches.c);
  const auto counts = with_size(tilemul_groups{.counts = offsets.c});
  EXPECT_OK(tilemul_grouped_matmul(context_, &a, &b, &counts, &masked.c, nullptr));
  grouped_matmul(batches.cpp, experts.cpp, {.counts = offsets.cpp}, masked.cpp);

  const Both plain = output({5, 8}), rectified = output({5, 8});
  const auto relu = with_size(tilemul_options{.activation = TILEMUL_RELU});
  c_w_.is_transposed = 1;
  const tilemul_multiply list[] = {
      {&c_x_, &c_w_, &plain.c}, {&c_x_, &c_w_, &rectified.c, &relu}, {&a, &b, &masked.c, nullptr, &counts}};
  EXPECT_OK(tilemul_prepare(context_, list, 3));
  EXPECT_STATUS(tilemul_matmul_many(context_, list, 3), INVALID_ARGUMENT, "multiply 2", "groups");
  EXPECT_OK(tilemul_matmul_many(context_, list, 2));
  linear(x_.cpp, w_.cpp, plain.cpp);
  linear(x_.cpp, w_.cpp, rectified.cpp, {.activation = Activation::relu});

  const char* text = nullptr;
  EXPECT_OK(tilemul_explain(context_, &list[2], &text));
  EXPECT_EQ(text, to_string(explain(batches.cpp, experts.cpp, {.counts = offsets.cpp}, masked.cpp)));
}

TEST_F(CMultiply, RecordsEveryOperation) {
  using namespace ops;
  const Expression acc = Expression::accumulator(), p = Expression::argument(0), q = Expression::argument(1);
  for (const auto& [operation, expected] : {std::pair(TILEMUL_OP_ROW, row()),
                                            {TILEMUL_OP_COLUMN, column()},
                                            {TILEMUL_OP_NEGATE, -acc},
                                            {TILEMUL_OP_ABS, abs(acc)},
                                            {TILEMUL_OP_EXP, exp(acc)},
                                            {TILEMUL_OP_LOG, log(acc)},
                                            {TILEMUL_OP_TANH, tanh(acc)},
                                            {TILEMUL_OP_ERF, erf(acc)},
                                            {TILEMUL_OP_SIGMOID, sigmoid(acc)},
                                            {TILEMUL_OP_SQRT, sqrt(acc)},
                                            {TILEMUL_OP_RSQRT, rsqrt(acc)},
                                            {TILEMUL_OP_RELU, relu(acc)},
                                            {TILEMUL_OP_GELU, gelu(acc)},
                                            {TILEMUL_OP_GELU_TANH, gelu_tanh(acc)},
                                            {TILEMUL_OP_SILU, silu(acc)}})
    expect_program({operation}, expected);
  for (const auto& [operation, expected] : {std::pair(TILEMUL_OP_ADD, p + q),
                                            {TILEMUL_OP_SUBTRACT, p - q},
                                            {TILEMUL_OP_MULTIPLY, p * q},
                                            {TILEMUL_OP_DIVIDE, p / q},
                                            {TILEMUL_OP_MAXIMUM, maximum(p, q)},
                                            {TILEMUL_OP_MINIMUM, minimum(p, q)},
                                            {TILEMUL_OP_LESS, p < q},
                                            {TILEMUL_OP_LESS_EQUAL, p <= q},
                                            {TILEMUL_OP_EQUAL, p == q},
                                            {TILEMUL_OP_NOT_EQUAL, p != q},
                                            {TILEMUL_OP_TAKE, take(p, q)}})
    expect_program({operation, {1, 2}}, expected);
  expect_program({TILEMUL_OP_FMA, {1, 0, 2}}, fma(p, acc, q));
  expect_program({TILEMUL_OP_WHERE, {1, 0, 2}}, where(p, acc, q));
  expect_program({.operation = TILEMUL_OP_CONSTANT, .constant = 2.5}, Expression(2.5));
  expect_program({.operation = TILEMUL_OP_SILU, .constant = 1.7}, silu(acc, 1.7));
  expect_program({TILEMUL_OP_SPLIT_FIRST}, split(acc, GateLayout::halves).first);
  expect_program({.operation = TILEMUL_OP_SPLIT_SECOND, .layout = TILEMUL_INTERLEAVED},
                 split(acc, GateLayout::interleaved).second);
  expect_program({TILEMUL_OP_JOIN, {1, 0}, 0, TILEMUL_INTERLEAVED}, join(p, acc, GateLayout::interleaved));

  const tilemul_expression unused{TILEMUL_OP_ROW};
  expect_program(unused, cast(acc, DType::float16), {.dtype = TILEMUL_FLOAT16});
  expect_program(unused, sum(acc, -1), {0, TILEMUL_RESULT_SUM, -1});
  expect_program(unused, max(acc, -2), {0, TILEMUL_RESULT_MAX, -2});
  expect_program(unused, logsumexp(acc, -1), {0, TILEMUL_RESULT_LOGSUMEXP, -1});
  expect_program(unused, ops::quantize(acc, DType::int8, {1, whole_axis}, DType::bfloat16, true),
                 {0, TILEMUL_RESULT_QUANTIZED, 0, TILEMUL_INT8, TILEMUL_BFLOAT16, 1, {1, 0}});
}

TEST_F(CMultiply, RunsAProgram) {
  EXPECT_OK(create({TILEMUL_OP_FMA, {0, 1, 2}}));
  const Both residual = input({5, 8}), second = output({5, 8});
  const tilemul_scalar arguments[] = {number(2), {.array = residual.c}};
  compare({.epilogue = epilogue_.get(),
           .arguments = arguments,
           .argument_count = 2,
           .results = &second.c,
           .result_count = 1},
          {.epilogue = epilogue_->recorded(2, residual.cpp), .results = {second.cpp}});
  EXPECT_STATUS(try_linear({.epilogue = epilogue_.get(),
                            .arguments = arguments,
                            .argument_count = 1,
                            .results = &second.c,
                            .result_count = 1},
                           input({5, 8}).c),
                INVALID_ARGUMENT, "options.argument_count is 1", "2");
  EXPECT_STATUS(
      try_linear(
          {.epilogue = epilogue_.get(), .arguments = arguments, .argument_count = 2, .results = &second.c},
          input({5, 8}).c),
      INVALID_ARGUMENT, "options.result_count is 0, but must be 1");
}

TEST_F(CMultiply, RefusesABadProgram) {
  EXPECT_STATUS(create({}), INVALID_ARGUMENT, "expressions[3]", "operation is 0");
  EXPECT_EQ(epilogue_, nullptr);
  EXPECT_STATUS(create({TILEMUL_OP_ADD, {0, 3}}), INVALID_ARGUMENT, "expression 3");
  EXPECT_STATUS(create({TILEMUL_OP_ADD, {-1, 0}}), INVALID_ARGUMENT, "expression -1");
  EXPECT_STATUS(create({TILEMUL_OP_EXP, {0, 1}}), INVALID_ARGUMENT, "no use for");
  EXPECT_STATUS(create({.operation = TILEMUL_OP_ARGUMENT, .argument = 16}), INVALID_ARGUMENT, "0 to 15");
  EXPECT_STATUS(create({TILEMUL_OP_ROW}, {5}), INVALID_ARGUMENT, "results[0]", "expression 5");
  EXPECT_STATUS(create({TILEMUL_OP_ROW}, {.axis = -1}), INVALID_ARGUMENT, "no use for");
  EXPECT_STATUS(create({TILEMUL_OP_ROW}, {0, TILEMUL_RESULT_SUM}), INVALID_ARGUMENT, "axis is 0");
}

TEST_F(CMultiply, RefusesWhatItWouldIgnoreOrMisread) {
  const tilemul_array out = input({5, 8}).c;
  EXPECT_STATUS(try_linear({.c = out}, out), INVALID_ARGUMENT, "options.beta");
  EXPECT_STATUS(try_linear({.alpha = {.number = 2}}, out), INVALID_ARGUMENT, "options.alpha", "is_number");
  EXPECT_STATUS(try_linear({.c = out, .beta = {1}}, out), INVALID_ARGUMENT, "options.beta", "is_number");
  EXPECT_STATUS(try_linear({.alpha = {2, 1, out}}, out), INVALID_ARGUMENT, "both");
  EXPECT_STATUS(try_linear({.activation = 256 + TILEMUL_RELU}, out), INVALID_ARGUMENT, "activation is 258");
  EXPECT_STATUS(try_linear({.tf32 = -1}, out), INVALID_ARGUMENT, "options.tf32");
  EXPECT_STATUS(try_linear({.reserved = 1}, out), INVALID_ARGUMENT, "reserved");
  EXPECT_STATUS(try_linear({.argument_count = 1}, out), INVALID_ARGUMENT, "options.epilogue");
  EXPECT_STATUS(try_linear({.result_count = 1}, out), INVALID_ARGUMENT, "options.results is NULL");
  EXPECT_STATUS(try_linear({.bias = {.data = out.data}}, out), INVALID_ARGUMENT, "options.bias.dtype is 0");
  EXPECT_STATUS(try_linear({}, {}), INVALID_ARGUMENT, "out is not set");
  EXPECT_STATUS(try_linear({}, {out.data, TILEMUL_FLOAT32, 9}), INVALID_ARGUMENT, "out.rank is 9");
  EXPECT_STATUS(try_linear({}, {out.data, TILEMUL_FLOAT32, 0, {5, 8}}), INVALID_ARGUMENT, "more axes");
  EXPECT_STATUS(try_linear({}, {out.data, TILEMUL_FLOAT32, 2, {5, 8}, 0, {1, 5}}), INVALID_ARGUMENT,
                "is_strided");
  EXPECT_STATUS(try_linear({}, {nullptr, TILEMUL_FLOAT32, 2, {5, 8}}), INVALID_ARGUMENT, "out");
  EXPECT_STATUS(try_linear({}, {out.data, TILEMUL_UINT8, 2, {5, 8}}), INVALID_TYPE, "uint8");
  EXPECT_STATUS(tilemul_linear(context_, &c_x_, nullptr, &out, nullptr), INVALID_ARGUMENT, "w is NULL");
  c_w_.scale = out;
  EXPECT_STATUS(try_linear({}, out), INVALID_ARGUMENT, "w.scale is set");
  c_w_.format = 9;
  EXPECT_STATUS(try_linear({}, out), INVALID_ARGUMENT, "w.format is 9");
}

TEST_F(CMultiply, TakesAStructOfALaterHeaderUnlessItUsesANewMember) {
  struct {
    tilemul_options known;
    std::int64_t added;
  } later{};
  const tilemul_array out = input({5, 8}).c;
  const auto call = [&] { return tilemul_linear(context_, &c_x_, &c_w_, &out, &later.known); };
  EXPECT_STATUS(call(), INVALID_ARGUMENT, "options.struct_size is 0");
  later.known.struct_size = sizeof later;
  EXPECT_OK(call());
  EXPECT_STREQ(tilemul_message(context_), "");
  later.added = 1;
  EXPECT_STATUS(call(), UNSUPPORTED, "does not know");
}

}  // namespace
}  // namespace tilemul::test
