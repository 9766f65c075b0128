// What models fuse into their multiplies, and programs that reach the remaining operations.
#include "conformance/cases/programs.hpp"

#include <cmath>
#include <limits>

#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;
using X = const Expression&;

Argument matrix() { return {.extent = Extent::full}; }
Argument for_each_row(DType dtype = float32) { return {.extent = Extent::column, .dtype = dtype}; }

std::string block_text(Block block) { return concat(block.rows, 'x', block.columns); }

}  // namespace

Program residual_and_norm() {
  const auto function = [](X acc, X residual, X gain) {
    const Expression h = acc + residual;
    return Results{h, h * gain, ops::sum(h * h, -1)};
  };
  return {"residual_and_norm", Epilogue(function), {matrix(), {}}};
}

Program residual_in_place() { return with_argument(residual_and_norm(), 0, {.is_out = true}); }

Program row_scale() {
  const auto function = [](X acc, X squares, X factor) {
    return acc * ops::rsqrt(ops::abs(squares) * factor + 1);
  };
  return {"row_scale", Epilogue(function), {for_each_row(), {.number = 0.3}}};
}

Program rope(GateLayout layout) {
  const auto function = [layout](X acc, X cosines, X sines, X positions) {
    const auto [x, y] = ops::split(acc, layout);
    const Expression cosine = ops::take(cosines, positions);
    const Expression sine = ops::take(sines, positions);
    return ops::join(x * cosine - y * sine, x * sine + y * cosine, layout);
  };
  const bool is_narrow = layout == GateLayout::interleaved;
  const Argument table{.dtype = float32, .table_columns = is_narrow ? 4 : 0};
  return {concat("rope ", name(layout)),
          Epilogue(function),
          {table, table, {.dtype = is_narrow ? int64 : int32}}};
}

Program swiglu_keeping_input(GateLayout layout) {
  const auto function = [layout](X acc, X bias) {
    const Expression input = acc + bias;
    const auto [gate, up] = ops::split(input, layout);
    return Results{ops::silu(gate) * up, input};
  };
  return {concat("swiglu_keeping_input ", name(layout)), Epilogue(function), {{}}};
}

Program swiglu_backward(GateLayout layout) {
  const auto function = [layout](X acc, X input) {
    const auto [gate, up] = ops::split(input, layout);
    const Expression s = ops::sigmoid(gate);
    const Expression gradient = ops::join(acc * up * s * (1 + gate * (1 - s)), acc * gate * s, layout);
    return Results{gradient, ops::sum(gradient, -2)};
  };
  return {concat("swiglu_backward ", name(layout)), Epilogue(function), {matrix()}};
}

Program soft_cap() {
  const auto function = [](X acc, X cap, X labels) {
    const Expression logits = cap * ops::tanh(acc / cap);
    return Results{ops::logsumexp(logits, -1), ops::sum(ops::where(ops::column() == labels, logits, 0), -1)};
  };
  Argument labels = for_each_row(int64);
  labels.values = {0, 41, -100, 7, 128, 33, 2, 64, 15, 149, 71};
  return {"soft_cap", Epilogue(function), {{.number = 30}, labels}};
}

Program column_sums() {
  return {"column_sums", Epilogue([](X acc) { return Results{acc, ops::sum(acc, -2)}; })};
}

Program reductions(int axis) {
  const auto function = [axis](X acc, X bias) {
    const Expression x = acc + bias;
    Results results{x};
    for (const int along : {-1, -2}) {
      if (axis != 0 && axis != along) continue;
      for (const auto reduce : {ops::sum, ops::max, ops::logsumexp}) results.push_back(reduce(x, along));
    }
    return results;
  };
  return {concat("reductions ", axis), Epilogue(function), {{}}};
}

Program mixed_types() {
  const auto function = [](X acc, X mask, X half, X scale, X number) {
    return Results{ops::cast(ops::where(ops::column() <= ops::row(), acc, number), float32),
                   ops::cast(acc * scale, float16), ops::cast(acc * mask, e4m3),
                   ops::cast(acc + half, bfloat16)};
  };
  return {"mixed_types",
          Epilogue(function),
          {{.extent = Extent::full, .dtype = uint8, .values = {0, 1, 1, 200, 0}},
           {.extent = Extent::matrix, .dtype = float16},
           {.extent = Extent::scalar, .dtype = bfloat16},
           {.number = -0.1}}};
}

Program quantized(DType dtype, Block block, bool keeps_values, DType scale_dtype, bool power_of_two) {
  const auto function = [=](X acc, X gain) {
    Results results{ops::quantize(acc * gain, dtype, block, scale_dtype, power_of_two)};
    if (keeps_values) results.push_back(ops::cast(acc * gain, float32));
    return results;
  };
  return {concat("quantized ", name(dtype), ' ', block_text(block), ' ', name(scale_dtype),
                 power_of_two ? " power_of_two" : "", keeps_values ? " keeping its values" : ""),
          Epilogue(function),
          {{.dtype = float32}},
          column_major};
}

Program swiglu_quantized(GateLayout layout, Block block) {
  const auto function = [=](X acc) {
    const auto [gate, up] = ops::split(acc, layout);
    return ops::quantize(ops::silu(gate) * up, e4m3, block);
  };
  return {concat("swiglu_quantized ", name(layout), ' ', block_text(block)),
          Epilogue(function),
          {},
          column_major};
}

std::vector<Program> special_values() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Argument x{.dtype = float32, .values = {std::nan("")}};
  for (const double value : {0.0, 1e-30, 1e-4, 0.5, 1.0, 3.0, 20.0, 87.0, 100.0, 1e4, 1e30, 3e38, infinity})
    x.values.insert(x.values.end(), {value, -value});
  Argument y = x;
  y.extent = Extent::column;
  // Rows that hold nothing but -inf, some -inf, +inf, NaN, and numbers whose exponentials overflow.
  const Argument by_row{.extent = Extent::column,
                        .dtype = float32,
                        .values = {0, -infinity, infinity, std::nan(""), 1e30, -1e4}};
  const Argument by_column{.dtype = float32, .values = {-infinity, -infinity, 3, 200, -infinity}};

  const auto approximate = [](X, X v) {
    return Results{ops::exp(v),     ops::log(v),  ops::tanh(v),  ops::erf(v),
                   ops::sigmoid(v), ops::sqrt(v), ops::rsqrt(v), ops::abs(-v)};
  };
  const auto binary = [](X, X v, X w) {
    return Results{v + w,
                   v - w,
                   v * w,
                   v / w,
                   ops::maximum(v, w),
                   ops::minimum(v, w),
                   ops::fma(v, w, v),
                   ops::where(v, w, 2)};
  };
  const auto others = [](X, X v, X w) {
    const Expression comparisons = (v < w) + 2 * (v <= w) + 4 * (v > w) + 8 * (v >= w) + 16 * (v == w) +
                                   32 * (v != w) + 64 * (v & w) + 128 * (v | w) + 256 * !v;
    return Results{comparisons,       ops::relu(v), ops::gelu(v),
                   ops::gelu_tanh(v), ops::silu(v), ops::silu(v, 1.702)};
  };
  const auto reduced = [](X acc, X v, X w) {
    const Expression sparse = ops::where(v == -infinity, v, acc + v + w);
    return Results{ops::sum(acc + w, -1),      ops::max(sparse, -1),
                   ops::logsumexp(sparse, -1), ops::sum(ops::minimum(acc, v), -2),
                   ops::max(sparse, -2),       ops::logsumexp(ops::minimum(acc, v), -2)};
  };
  return {{"special approximations", Epilogue(approximate), {x}},
          {"special arithmetic", Epilogue(binary), {x, y}},
          {"special comparisons", Epilogue(others), {x, y}},
          {"special reductions", Epilogue(reduced), {by_column, by_row}}};
}

}  // namespace tilemul::conformance
