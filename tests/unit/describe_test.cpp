// What describe() makes of views, and what it refuses.
#include <algorithm>
#include <cmath>

#include "core/footprint.hpp"
#include "core/problem.hpp"
#include "views.hpp"

namespace tilemul::test {
namespace {

using enum DType;
constexpr Device cpu = Device::cpu();

TEST(Shapes, FollowNumPy) {
  EXPECT_EQ(result_shape({2, 3}, {3, 4}), Axes({2, 4}));
  EXPECT_EQ(result_shape({3}, {3}), Axes());
  EXPECT_EQ(result_shape({3}, {5, 3, 4}), Axes({5, 4}));
  EXPECT_EQ(result_shape({5, 2, 3}, {3}), Axes({5, 2}));
  EXPECT_EQ(result_shape({7, 1, 2, 3}, {5, 3, 4}), Axes({7, 5, 2, 4}));
  EXPECT_EQ(result_shape({1, 2, 3}, {0, 3, 4}), Axes({0, 2, 4}));
  EXPECT_EQ(result_shape({2, 3}, {3, 4}, Activation::geglu), Axes({2, 2}));
}

TEST(Shapes, MistakesAreNamed) {
  EXPECT_REFUSED(result_shape({2, 3}, {4, 3}), invalid_argument, "(2, 3)", "(4, 3)", "linear()");
  EXPECT_REFUSED(result_shape({}, {3}), invalid_argument, "a has no axes");
  EXPECT_REFUSED(result_shape({2, 3}, {3, -4}), invalid_argument, "b has shape (3, -4)");
  EXPECT_REFUSED(result_shape({5, 2, 3}, {6, 3, 4}), invalid_argument, "do not broadcast");
  EXPECT_REFUSED(result_shape({2, 3}, {3, 5}, Activation::swiglu), invalid_argument, "N must be even");
  EXPECT_REFUSED(result_shape({2, 3}, {3}, Activation::swiglu), invalid_argument, "N must be even");
  EXPECT_REFUSED(Axes({1, 1, 1, 1, 1, 1, 1, 1, 1}), invalid_argument, "at most 8 axes");
  EXPECT_REFUSED(dense(0, {3}).transposed(), invalid_argument, "two axes");

  Call call;
  EXPECT_REFUSED(call({.bias = dense(3, {2})}), invalid_argument, "bias has shape (2,)", "(2, 4)");
  EXPECT_REFUSED(call({.c = dense(3, {1, 2, 4})}), invalid_argument, "c has shape (1, 2, 4)");
  EXPECT_REFUSED(call({.alpha = dense(3, {2})}), invalid_argument, "alpha has shape (2,)");
  EXPECT_REFUSED(call({.out_scale = dense(3, {0})}), invalid_argument, "out_scale has shape (0,)");
  EXPECT_REFUSED(call({.bias = strided(3, {4}, {})}), invalid_argument, "one stride for each axis");
  call.out = dense(2, {4, 2});
  EXPECT_REFUSED(call(), invalid_argument, "out has shape (4, 2)", "(2, 4)");
}

TEST(Describe, RecordsAlignmentAndZeroesIdleStrides) {
  Call call({1, 3}, {3, 4});
  call.a = strided(0, {1, 3}, {999, -2}, 2);
  const Problem problem = call({.bias = strided(3, {4}, {1}, 1)}).problem;
  EXPECT_EQ(problem.a, (Layout{.alignment_bytes = 8, .column_stride = -2}));
  EXPECT_EQ(problem.b, (Layout{.alignment_bytes = 16, .row_stride = 4, .column_stride = 1}));
  EXPECT_EQ(problem.bias, (Layout{.alignment_bytes = 4, .column_stride = 1}));
}

TEST(Describe, IgnoresThePointersAndStridesOfEmptyArrays) {
  Call call({2, 0}, {0, 4});
  const Problem plain = call().problem;
  call.a = {nullptr, float32, {2, 0}, {INT64_MIN, INT64_MAX}, cpu};
  call.b = {address(2, 1), float32, {0, 4}, {7, 7}, cpu};
  EXPECT_EQ(call().problem, plain);
  EXPECT_EQ(plain.a, (Layout{.alignment_bytes = 16}));

  Call empty({0, 3}, {3, 4});
  empty.out = {nullptr, float32, {0, 4}, {0, 0}, cpu};
  EXPECT_TRUE(has_empty_result(empty().problem));
}

TEST(Describe, RefusesBadPointersAndDevices) {
  Call call;
  EXPECT_REFUSED(call({.bias = View(nullptr, float32, {4}, cpu)}), invalid_argument,
                 "bias is a null pointer");
  EXPECT_REFUSED(call({.alpha = View(address(3, 2), float32, {}, cpu)}), invalid_argument, "alpha",
                 "4 bytes");
  EXPECT_REFUSED(call({.c = View(address(3), float32, {4}, Device::cuda(1))}), invalid_argument, "c is on",
                 "cuda:1");
  call.b.device = Device::cuda();
  EXPECT_REFUSED(call(), invalid_argument, "b is on device cuda:0", "a is on cpu");
  call.a.device = call.b.device = call.out.device = Device::cuda(-1);
  EXPECT_REFUSED(call(), invalid_argument, "cuda:-1 is not a device");
}

TEST(Describe, ChecksSizesIn64Bits) {
  const std::int64_t big = std::int64_t{1} << 33;
  EXPECT_EQ(Call({big, 2}, {2, 2})().problem.m, big);
  EXPECT_EQ(Call({1, max_k}, {max_k, 1})().problem.k, max_k);
  EXPECT_REFUSED(Call({1, max_k + 1}, {max_k + 1, 1})(), invalid_argument, "above the limit");
  EXPECT_REFUSED(contiguous_strides({big, big}), invalid_argument, "64 bits");

  for (const std::int64_t stride : {INT64_MIN, INT64_MAX, max_span_bytes}) {
    Call call;
    call.b.strides[1] = stride;
    EXPECT_REFUSED(call(), invalid_argument, "of b span more than");
    call.out = dense(2, {2, 2});
    EXPECT_REFUSED(call({.activation = Activation::swiglu}), invalid_argument, "of b span more than");
  }
  Call repeated({big, 1 << 16}, {1 << 16, 2});
  repeated.a.strides = {0, 1};
  EXPECT_REFUSED(repeated(), invalid_argument, "a has", "above the limit of 2^48");

  Call call;
  call.a = strided(0, {big, big, 0, 3}, {0, 0, 0, 0});
  call.out = strided(2, {big, big, 0, 4}, {0, 0, 0, 0});
  EXPECT_REFUSED(call(), invalid_argument, "64 bits");
}

TEST(Describe, AcceptsExactlyTheDocumentedDTypes) {
  const std::vector all = {float64,       float32,     float16,        bfloat16, int8, int32,
                           float8_e4m3fn, float8_e5m2, float8_e8m0fnu, uint8,    int64};
  const auto floats_and = [](std::vector<DType> others) {
    others.insert(others.end(), {float32, float16, bfloat16});
    return others;
  };
  struct Rule {
    DType input;
    std::vector<DType> out, c, bias, scalar;
  };
  const std::vector floats = floats_and({});
  const std::vector doubles = floats_and({float64});
  const std::vector narrow = floats_and({float8_e4m3fn, float8_e5m2});
  const std::vector any = floats_and({float8_e4m3fn, float8_e5m2, int8, int32});
  for (const Rule& rule :
       {Rule{float64, {float64, float32}, doubles, doubles, doubles},
        Rule{float32, narrow, narrow, floats, floats}, Rule{float16, narrow, narrow, floats, floats},
        Rule{bfloat16, narrow, narrow, floats, floats}, Rule{float8_e4m3fn, narrow, narrow, floats, floats},
        Rule{float8_e5m2, narrow, narrow, floats, floats},
        Rule{int8, any, any, floats_and({int8, int32}), floats}}) {
    for (const DType dtype : all) {
      const auto check = [&](const char* subject, const std::vector<DType>& allowed, DType out,
                             const Options& options) {
        Call call({2, 3}, {3, 4}, rule.input);
        call.out.dtype = out;
        if (std::ranges::count(allowed, dtype) > 0) {
          EXPECT_NO_THROW(call(options)) << subject << ' ' << name(rule.input) << ' ' << name(dtype);
        } else {
          EXPECT_REFUSED(call(options), invalid_type, subject, name(dtype), name(rule.input));
        }
      };
      check("out has", rule.out, dtype, {});
      check("bias has", rule.bias, float32, {.bias = dense(3, {4}, dtype)});
      check("c has", rule.c, float32, {.c = dense(3, {4}, dtype), .beta = 0});
      check("alpha has", rule.scalar, float32, {.alpha = dense(3, {}, dtype)});
      check("out_scale has", rule.scalar, float32, {.out_scale = dense(3, {1, 1}, dtype)});
    }
  }
  EXPECT_EQ(result_dtype(int8, int8), int32);
  EXPECT_EQ(result_dtype(bfloat16, bfloat16), bfloat16);
  EXPECT_REFUSED(result_dtype(float16, bfloat16), invalid_type, "float16", "bfloat16", "convert");
  EXPECT_REFUSED(result_dtype(int32, int32), invalid_type, "int32");
}

TEST(Describe, AnIntegerEpilogueTakesOnlyWhatItCanDoExactly) {
  const Call call({2, 3}, {3, 4}, int8);
  const View whole = dense(3, {4}, int32);
  EXPECT_NO_THROW(
      call({.bias = whole, .alpha = -65536.0, .activation = Activation::relu, .out_scale = 65536.0}));
  EXPECT_REFUSED(call({.alpha = 0.5}), invalid_argument, "alpha is 0.5", "whole number");
  EXPECT_REFUSED(call({.out_scale = 65537.0}), invalid_argument, "out_scale is 65537");
  EXPECT_REFUSED(call({.c = whole, .beta = NAN}), invalid_argument, "beta is nan");
  EXPECT_REFUSED(call({.alpha = dense(3, {})}), invalid_type, "alpha cannot be an array");
  EXPECT_REFUSED(call({.bias = dense(3, {4})}), invalid_type, "bias has dtype float32");
  EXPECT_REFUSED(call({.activation = Activation::gelu}), invalid_argument, "'gelu'");
}

TEST(Describe, BetaGovernsC) {
  const Call call;
  const View c = dense(3, {2, 4});
  EXPECT_EQ(call({.c = c}).arguments.beta, 1);
  EXPECT_EQ(call({.c = c, .beta = -2}).arguments.beta, -2);
  EXPECT_EQ(call({.c = c, .beta = -0.0}).problem, call().problem);
  EXPECT_EQ(call({.c = c, .beta = 0}).arguments.c, nullptr);
  EXPECT_EQ(call({.beta = 0}).problem, call().problem);
  EXPECT_REFUSED(call({.beta = 1}), invalid_argument, "beta is 1", "pass c");
  EXPECT_REFUSED(call({.c = dense(3, {3}), .beta = 0}), invalid_argument, "c has shape");
}

TEST(Describe, RefusesOptionsThatCouldNotAct) {
  EXPECT_REFUSED(Call()({.gate_layout = GateLayout::interleaved}), invalid_argument, "gate_layout",
                 "not gated");
  EXPECT_REFUSED(Call()({.activation = static_cast<Activation>(99)}), invalid_argument, "99");
}

TEST(Describe, OutMayBeCAndNothingElse) {
  Call call({4, 4}, {4, 4});
  EXPECT_NO_THROW(call({.c = call.out}));
  EXPECT_REFUSED(call({.c = call.out.transposed()}), invalid_argument, "shares memory with c");
  EXPECT_REFUSED(call({.c = dense(2, {4})}), invalid_argument, "shares memory with c");
  EXPECT_REFUSED(call({.c = dense(2, {4, 4}, float16)}), invalid_argument, "shares memory with c");
  EXPECT_REFUSED(call({.bias = call.out}), invalid_argument, "shares memory with bias");
  EXPECT_REFUSED(call({.alpha = strided(2, {}, {}, 15)}), invalid_argument, "shares memory with alpha");
  EXPECT_NO_THROW(call({.alpha = strided(2, {}, {}, 16), .out_scale = strided(2, {}, {}, -1)}));
  EXPECT_REFUSED(describe(call.a, call.b, call.a), invalid_argument, "shares memory with a");
  EXPECT_REFUSED(describe(call.a, call.b, call.b), invalid_argument, "shares memory with b");
  EXPECT_NO_THROW(describe(call.a, call.a, call.out));

  call.out = strided(1, {4, 2}, {4, 1}, 2);
  EXPECT_REFUSED(call({.activation = Activation::swiglu}), invalid_argument, "shares memory with b");
  call.out = strided(2, {4, 4}, {3, 1});
  EXPECT_REFUSED(call(), invalid_argument, "out overlaps itself");
  call.out = strided(2, {4, 4}, {0, 1});
  EXPECT_REFUSED(call(), invalid_argument, "out overlaps itself");
}

}  // namespace
}  // namespace tilemul::test
