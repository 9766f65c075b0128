// What describe() makes of Scaled, Packed and Sparse operands, and what it refuses.
#include "core/describe_operand.hpp"
#include "core/problem.hpp"
#include "views.hpp"

namespace tilemul::test {
namespace {

using enum DType;

// Each is a weight of shape [6, 70].
Scaled scaled(DType dtype = float8_e4m3fn) { return {dense(1, {6, 70}, dtype), dense(3, {2, 3}), {4, 32}}; }

Packed packed() { return {PackedFormat::int4, 70, 32, dense(1, {6, 48}, uint8), dense(3, {6, 3}, float16)}; }

Sparse sparse(DType dtype = bfloat16) {
  const bool pairs = dtype == float32;
  return {70, padded(1, {6, pairs ? 35 : 36}, dtype), padded(3, {6, pairs ? 18 : 9})};
}

Description layer(const Operand& w, DType input = bfloat16, const Options& options = {}) {
  const Axes shape = result_shape({5, 70}, {70, 6}, options.activation);
  return describe(dense(0, {5, 70}, input), w.transposed(), dense(2, shape), options);
}

template <class Weight, class Change>
void check_changed(Weight weight, const Change& change) {
  change(weight);
  check_operand("w", weight);
}

#define EXPECT_CHANGE_REFUSED(weight, change, ...) \
  EXPECT_REFUSED(check_changed(weight, [](auto& w) { change; }), __VA_ARGS__)

TEST(Operands, HaveTheShapeOfTheirMatrix) {
  for (const Operand& w :
       {Operand(dense(1, {6, 70})), Operand(scaled()), Operand(packed()), Operand(sparse())}) {
    EXPECT_EQ(w.shape(), Axes({6, 70}));
    EXPECT_EQ(w.transposed().shape(), Axes({70, 6}));
    EXPECT_NO_THROW(check_operand("w", w));
    EXPECT_NO_THROW(check_operand("w", w.transposed()));
  }
}

TEST(Operands, AreOrientedAsTheyStandInTheProduct) {
  const Description call = layer(packed());
  const Encoding& b = call.problem.b_encoding;
  EXPECT_TRUE(b.along_k);
  EXPECT_EQ(b.block, (Block{32, 1}));
  EXPECT_EQ(call.problem.b, (Layout{uint8, 16, 1, 48}));
  EXPECT_EQ(b.scale, (Layout{float16, 16, 1, 3}));
  EXPECT_EQ(call.arguments.b_encoding.scale, address(3));
  EXPECT_TRUE(
      mentions(problem_text(call.problem), {"b is packed int4 in blocks of (32, 1)", "b.scale float16"}));

  const Problem gradient = describe(dense(0, {5, 6}, bfloat16), packed(), dense(2, {5, 70})).problem;
  EXPECT_FALSE(gradient.b_encoding.along_k);
  EXPECT_EQ(gradient.b_encoding.block, (Block{1, 32}));

  const Problem left = describe(sparse(), dense(0, {70, 5}, bfloat16), dense(2, {6, 5})).problem;
  EXPECT_TRUE(left.a_encoding.along_k);
  EXPECT_EQ(left.a_encoding.positions, (Layout{uint8, 16, 16, 1}));
  EXPECT_EQ(layer(scaled()).problem.b_encoding.block, (Block{32, 4}));
}

TEST(Operands, GatingPairsOnlyPlainData) {
  const Options swiglu = {.activation = Activation::swiglu};
  const Problem of_scaled = layer(scaled(), bfloat16, swiglu).problem;
  EXPECT_EQ(of_scaled.b.up_offset, 3 * 70);
  EXPECT_EQ(of_scaled.b_encoding.scale, layer(scaled()).problem.b_encoding.scale);
  EXPECT_EQ(layer(packed(), bfloat16, swiglu).problem.b, layer(packed()).problem.b);
}

TEST(Operands, PairUpAsDocumented) {
  Sparse with_scale = sparse(int8);
  with_scale.scale = dense(4, {});
  const auto plain = [](DType dtype) { return Operand(dense(0, {6, 70}, dtype)); };
  const std::vector<std::tuple<Operand, Operand, DType>> pairs = {
      {plain(float8_e5m2), plain(float8_e4m3fn), bfloat16},
      {plain(float8_e5m2), scaled(), bfloat16},
      {scaled(int8), scaled(int8), bfloat16},
      {plain(float16), scaled(int8), float16},
      {plain(float32), packed(), float32},
      {scaled(), packed(), bfloat16},
      {scaled(int8), packed(), bfloat16},
      {plain(int8), packed(), bfloat16},
      {plain(float32), sparse(float32), float32},
      {plain(int8), sparse(int8), int32},
      {plain(int8), with_scale, bfloat16},
      {scaled(float8_e5m2), sparse(float8_e4m3fn), bfloat16}};
  for (const auto& [one, other, result] : pairs) {
    EXPECT_EQ(result_dtype(one, other), result);
    EXPECT_EQ(result_dtype(other, one), result);
    EXPECT_NO_THROW(describe(one, other.transposed(), dense(2, {6, 6}, result)));
  }
  const std::vector<std::tuple<Operand, Operand, std::string_view>> mistakes = {
      {plain(bfloat16), plain(int8), "with Scaled"},  {scaled(int8), scaled(), "FP8 with FP8"},
      {plain(float64), scaled(), "a Scaled goes"},    {with_scale, packed(), "a Packed goes"},
      {packed(), packed(), "a Packed goes"},          {plain(uint8), packed(), "a Packed goes"},
      {sparse(), sparse(), "one of them dense"},      {plain(float16), sparse(), "dtype of its values"},
      {plain(bfloat16), with_scale, "a Sparse goes"}, {plain(uint8), plain(uint8), "convert them"}};
  for (const auto& [one, other, remedy] : mistakes) {
    EXPECT_REFUSED(result_dtype(other, one), invalid_type, remedy);
    EXPECT_REFUSED(describe(one, other.transposed(), dense(2, {6, 6})), invalid_type, remedy);
  }
  EXPECT_REFUSED(describe(scaled(int8), scaled(int8).transposed(), dense(2, {6, 6}, int32)), invalid_type,
                 "out has dtype int32", "scales");
}

TEST(Operands, TwoPackedGoTogetherOnlyAsOneKindOfFloat4AlongK) {
  const auto float4 = [](int region, PackedFormat format) {
    const bool is_mx = format == PackedFormat::mxfp4;
    return Packed{.format = format,
                  .columns = 32,
                  .group_size = is_mx ? 32 : 16,
                  .codes = dense(region, {32, 16}, uint8),
                  .scale = dense(region + 1, {32, is_mx ? 1 : 2}, is_mx ? float8_e8m0fnu : float8_e4m3fn)};
  };
  Packed x = float4(3, PackedFormat::mxfp4);
  const Operand w = float4(5, PackedFormat::mxfp4);
  const MutableView out = dense(2, {32, 32}, bfloat16);
  EXPECT_EQ(result_dtype(x, w), bfloat16);
  EXPECT_NO_THROW(describe(x, w.transposed(), out));
  EXPECT_REFUSED(describe(x, w, out), invalid_argument, "b has codes that do not run along K");
  EXPECT_REFUSED(result_dtype(float4(3, PackedFormat::nvfp4), w), invalid_type, "as nvfp4",
                 "their own format");
  x.order = dense(7, {32}, int32);
  EXPECT_REFUSED(describe(x, w.transposed(), out), invalid_argument, "a has an order");
}

TEST(Operands, AScaleHasOneShape) {
  const auto check = [](const Axes& data, const Axes& scale, Block block) {
    check_operand("w", Scaled{dense(1, data, int8), dense(3, scale), block});
  };
  for (const Axes& one : {Axes(), Axes{1}, Axes{1, 1, 1, 1}}) EXPECT_NO_THROW(check({6, 70}, one, {}));
  for (const Axes& scale : {Axes{6, 1}, Axes{1, 6, 1}, Axes{4, 6, 1}}) {
    EXPECT_NO_THROW(check({4, 6, 70}, scale, {1, -1}));
  }
  EXPECT_NO_THROW(check({6, 0}, {6, 1}, {1, -1}));
  EXPECT_NO_THROW(check({6, 0}, {6, 0}, {1, 128}));
  for (const Axes& scale : {Axes(), Axes{6}, Axes{1, 1}, Axes{1, 6}, Axes{1, 6, 1}, Axes{6, 2}}) {
    EXPECT_REFUSED(check({6, 70}, scale, {1, -1}), invalid_argument, "w.scale has shape", "needs (6, 1)");
  }
  EXPECT_REFUSED(check({4, 6, 70}, {3, 6, 1}, {1, -1}), invalid_argument, "needs (4, 6, 1)");
  EXPECT_REFUSED(check({70}, {1}, {}), invalid_argument, "w.data has shape (70,)");
  EXPECT_REFUSED(check({6, 70}, {1, 1}, {0, -1}), invalid_argument, "w.block is (0, -1)");
  EXPECT_REFUSED(check({6, 70}, {1, 1}, {-1, -2}), invalid_argument, "w.block is (-1, -2)");

  const Scaled huge = {dense(1, {6, 70}, int8), dense(3, {1, 1}), {INT64_MAX, INT64_MAX}};
  EXPECT_EQ(layer(huge).problem.b_encoding.block, Block{});
  EXPECT_CHANGE_REFUSED(scaled(), w.data.dtype = float16, invalid_type, "w.data has dtype float16");
  EXPECT_CHANGE_REFUSED(scaled(), w.scale.dtype = float64, invalid_type, "w.scale has dtype float64");
  EXPECT_CHANGE_REFUSED(scaled(), w.scale.device = Device::cuda(), invalid_argument, "w.scale is on device");
  EXPECT_CHANGE_REFUSED(scaled(), w.scale.data = nullptr, invalid_argument, "w.scale is a null pointer");
  EXPECT_CHANGE_REFUSED(scaled(), w.scale.strides[0] = INT64_MAX, invalid_argument, "w.scale span more");
}

TEST(Operands, APackedIsConsistent) {
  EXPECT_CHANGE_REFUSED(packed(), w.format = static_cast<PackedFormat>(9), invalid_argument, "PackedFormat");
  EXPECT_CHANGE_REFUSED(packed(), w.columns = 97, invalid_argument, "w.codes has shape (6, 48)", "(6, 64)");
  EXPECT_CHANGE_REFUSED(packed(), w.columns = -1, invalid_argument, "w.columns is -1");
  EXPECT_CHANGE_REFUSED(packed(), w.format = PackedFormat::int8, invalid_argument, "needs (6, 80)");
  EXPECT_CHANGE_REFUSED(packed(), w.group_size = 16, invalid_argument, "w.group_size is 16");
  EXPECT_CHANGE_REFUSED(packed(), w.group_size = 64, invalid_argument, "w.scale", "needs (6, 2)");
  EXPECT_CHANGE_REFUSED(packed(), w.format = PackedFormat::nvfp4, invalid_argument, "must be 16");
  EXPECT_CHANGE_REFUSED(packed(), w.format = PackedFormat::mxfp4, invalid_type, "float8_e8m0fnu");
  EXPECT_CHANGE_REFUSED(packed(), w.codes.dtype = int8, invalid_type, "w.codes has dtype int8");
  EXPECT_CHANGE_REFUSED(packed(), w.codes.strides[0] = 56, invalid_argument, "w.codes", "multiple of 16");
  EXPECT_CHANGE_REFUSED(packed(), w.codes.strides[1] = 2, invalid_argument, "w.codes", "contiguous");
  EXPECT_CHANGE_REFUSED(packed(), w.codes.data = address(1, 8), invalid_argument, "aligned to 8 bytes");
  EXPECT_CHANGE_REFUSED(packed(), w.zeros = dense(4, {6, 1}, uint8), invalid_argument, "w.zeros", "(6, 3)");
  EXPECT_CHANGE_REFUSED(packed(), w.zeros = dense(4, {6, 3}, int8), invalid_type, "w.zeros has dtype int8");
  EXPECT_CHANGE_REFUSED(packed(), w.row_scale = dense(4, {}), invalid_argument, "int4 has none");
  EXPECT_CHANGE_REFUSED(packed(), w.order = dense(4, {70}, int64), invalid_type, "w.order has dtype int64");
  EXPECT_CHANGE_REFUSED(packed(), w.order = dense(4, {69}, int32), invalid_argument, "w.order", "(70,)");
  EXPECT_CHANGE_REFUSED(packed(), (w.order = dense(4, {70}, int32), w.codes = dense(1, {2, 6, 48}, uint8)),
                        invalid_argument, "w.order", "two axes");

  Packed nvfp4 = {PackedFormat::nvfp4, 70, 16, dense(1, {6, 48}, uint8), dense(3, {6, 5}, float8_e4m3fn)};
  nvfp4.row_scale = dense(4, {});
  EXPECT_NO_THROW(layer(nvfp4));
  EXPECT_CHANGE_REFUSED(nvfp4, w.row_scale = dense(4, {6}), invalid_argument, "broadcast to (6, 1)");
  EXPECT_CHANGE_REFUSED(nvfp4, w.row_scale->dtype = float16, invalid_type, "w.row_scale has dtype");
  EXPECT_CHANGE_REFUSED(nvfp4, w.zeros = dense(5, {6, 5}, uint8), invalid_argument, "nvfp4 has none");
}

TEST(Operands, ASparseIsConsistent) {
  EXPECT_CHANGE_REFUSED(sparse(), w.columns = 73, invalid_argument, "w.values", "needs (6, 38)");
  EXPECT_CHANGE_REFUSED(sparse(), w.positions.shape[1] = 8, invalid_argument, "w.positions", "needs (6, 9)");
  EXPECT_CHANGE_REFUSED(sparse(), w.values.dtype = float64, invalid_type, "w.values has dtype float64");
  EXPECT_CHANGE_REFUSED(sparse(), w.positions.dtype = int8, invalid_type, "w.positions has dtype int8");
  EXPECT_CHANGE_REFUSED(sparse(), w.values.strides[0] = 36, invalid_argument, "w.values", "multiple of 16");
  EXPECT_CHANGE_REFUSED(sparse(), w.positions.strides[0] = 9, invalid_argument, "w.positions",
                        "multiple of 16");
  EXPECT_CHANGE_REFUSED(sparse(), w.scale = dense(4, {}), invalid_type, "w.scale is given", "bfloat16");
  EXPECT_CHANGE_REFUSED(sparse(int8), w.block.rows = 1, invalid_argument, "there is no scale");
  EXPECT_CHANGE_REFUSED(sparse(int8), (w.scale = dense(4, {1, 3}), w.block.columns = 32), invalid_argument,
                        "whole rows");
  EXPECT_CHANGE_REFUSED(sparse(int8), (w.scale = dense(4, {6}), w.block.rows = 1), invalid_argument,
                        "needs (6, 1)");
}

TEST(Operands, OutMayTouchNoPart) {
  Packed w = packed();
  w.zeros = dense(4, {6, 3}, uint8);
  w.order = dense(5, {70}, int32);
  const auto write_at = [](const Operand& weight, int region, std::int64_t offset_bytes) {
    const MutableView out(address(region, offset_bytes), float8_e5m2, {5, 6}, Device::cpu());
    return describe(dense(0, {5, 70}, bfloat16), weight.transposed(), out);
  };
  const std::vector<std::tuple<Operand, int, std::int64_t, std::string_view>> parts = {
      {w, 1, 6 * 48, "b.codes"},
      {w, 3, 36, "b.scale"},
      {w, 4, 18, "b.zeros"},
      {w, 5, 280, "b.order"},
      {scaled(), 3, 24, "b.scale"},
      {sparse(), 1, 5 * 96 + 72, "b.values"},
      {sparse(), 3, 5 * 16 + 9, "b.positions"}};
  for (const auto& [weight, region, end_bytes, part] : parts) {
    EXPECT_REFUSED(write_at(weight, region, end_bytes - 1), invalid_argument, "shares memory", part);
    EXPECT_NO_THROW(write_at(weight, region, end_bytes));
  }
}

TEST(Operands, APlanChecksThePartsThatItIsGiven) {
  Description call = describe(dense(0, {0, 70}, bfloat16), packed().transposed(), dense(2, {0, 6}));
  call.arguments.b_encoding.zeros = address(4);
  EXPECT_REFUSED(Plan(call.problem).run(call.arguments, {}), invalid_argument, "b.zeros is given");
  call.problem.b_encoding.scale.reset();
  EXPECT_REFUSED(Plan::cached(call.problem), invalid_argument, "malformed");
}

}  // namespace
}  // namespace tilemul::test
