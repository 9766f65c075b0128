// Which operands go together, and with which dtypes in the epilogue.
#include "core/checks.hpp"
#include "core/dtype_set.hpp"
#include "core/format_table.hpp"

namespace tilemul {
namespace {

constexpr DTypeSet all_floats = floats | DTypeSet{DType::float64};
constexpr DTypeSet integers = {DType::int8, DType::int32};

// As much of an operand as decides what it may be multiplied with.
struct Kind {
  DType dtype;
  Storage storage = Storage::plain;
  bool has_scale = false;
  PackedFormat format{};  // Of a Packed.

  [[nodiscard]] bool is_dense() const { return storage == Storage::plain && !has_scale; }

  [[nodiscard]] std::string text() const {
    if (storage == Storage::packed) return concat("is Packed, as ", name(format));
    return concat(is_dense()                   ? "has"
                  : storage == Storage::sparse ? "is Sparse, of"
                                               : "is Scaled, of",
                  " dtype ", name(dtype));
  }
};

Kind kind_of(const Layout& layout, const Encoding& encoding) {
  return {layout.dtype, encoding.storage, encoding.scale.has_value(), encoding.format};
}

Kind kind_of(const Operand& operand) {
  if (const auto* scaled = std::get_if<Scaled>(&operand)) return {scaled->data.dtype, Storage::plain, true};
  if (const auto* packed = std::get_if<Packed>(&operand))
    return {DType::uint8, Storage::packed, true, packed->format};
  if (const auto* sparse = std::get_if<Sparse>(&operand)) {
    return {sparse->values.dtype, Storage::sparse, sparse->scale.has_value()};
  }
  return {std::get<View>(operand).dtype};
}

struct Rule {
  DType input;  // The one that messages name.
  DType result;
  DTypeSet out = floats | float8s;
  DTypeSet c = floats | float8s;
  DTypeSet bias = floats;
  DTypeSet scalar = floats;  // alpha and out_scale, as arrays.
};

const char* remedy_for(Kind a, Kind b) {
  const auto either = [&](Storage storage) { return a.storage == storage || b.storage == storage; };
  if (either(Storage::packed))
    return "a Packed goes with a dense float16, bfloat16 or float32 operand, or with 8 bits; mxfp4 and nvfp4 "
           "also go with their own format";
  if (a.storage == Storage::sparse && b.storage == Storage::sparse) return "make one of them dense";
  if (either(Storage::sparse)) return "a Sparse goes with an operand of the dtype of its values";
  if (!a.is_dense() || !b.is_dense()) {
    return "a Scaled goes with a dense float16, bfloat16 or float32 operand, with a Packed, or with "
           "8 bits of its own kind: FP8 with FP8, int8 with int8";
  }
  if (a.dtype == b.dtype) return "convert them to float64, float32, float16, bfloat16, FP8 or int8";
  return "convert one of them, since nothing is converted implicitly, or give 8-bit weights a scale with "
         "Scaled";
}

bool is_weight_only(Kind dense, Kind weight) {
  return dense.is_dense() && floats.contains(dense.dtype) && weight.has_scale &&
         weight.storage != Storage::sparse;
}

bool is_eight_bit_by_packed(Kind input, Kind weight) {
  return input.storage == Storage::plain && eight_bits.contains(input.dtype) &&
         weight.storage == Storage::packed;
}

bool is_float4_pair(Kind a, Kind b) {
  return a.storage == Storage::packed && b.storage == Storage::packed && a.format == b.format &&
         traits_of(a.format).code == DType::float4_e2m1fn;
}

void check_in_float4_pair(const char* subject, const Encoding& encoding) {
  if (encoding.along_k && !encoding.has_order) return;
  fail(ErrorCode::invalid_argument, "a and b are both Packed, but ", subject,
       encoding.has_order ? " has an order" : " has codes that do not run along K",
       "; multiply them as x @ w.T, without an order, or make one of them dense");
}

Rule rule_for(Kind a, Kind b) {
  const DType input = a.dtype;
  if (is_float4_pair(a, b)) return {input, DType::bfloat16};
  const bool has_scale = a.has_scale || b.has_scale;
  if (a.storage == Storage::plain || b.storage == Storage::plain) {
    if (input == b.dtype && !has_scale) {
      if (floats.contains(input)) return {input, input};
      if (input == DType::float64) {
        return {input, input, {DType::float64, DType::float32}, all_floats, all_floats, all_floats};
      }
      if (input == DType::int8) {
        const DTypeSet wide = floats | float8s | integers;
        return {input, DType::int32, wide, wide, floats | integers};
      }
    }
    if (is_float8(input) ? is_float8(b.dtype) : input == DType::int8 && b.dtype == input) {
      return {input, DType::bfloat16};
    }
    if (is_weight_only(a, b)) return {input, input};
    if (is_weight_only(b, a)) return {b.dtype, b.dtype};
    if (is_eight_bit_by_packed(a, b)) return {input, DType::bfloat16};
    if (is_eight_bit_by_packed(b, a)) return {b.dtype, DType::bfloat16};
  }
  fail(ErrorCode::invalid_type, "a ", a.text(), " and b ", b.text(), "; ", remedy_for(a, b));
}

// `cause` is the array whose dtype set the rule.
void require(const char* subject, DType dtype, DTypeSet allowed, const char* cause, DType cause_dtype) {
  if (allowed.contains(dtype)) return;
  fail(ErrorCode::invalid_type, subject, " has dtype ", name(dtype), ", which does not go with ", cause,
       " of dtype ", name(cause_dtype), "; use one of ", allowed.text());
}

void check_integer_epilogue(const Problem& problem) {
  const DType out = problem.out.dtype;
  if (problem.c) require("c", problem.c->dtype, integers, "an out", out);
  if (problem.bias) require("bias", problem.bias->dtype, integers, "an out", out);
  const bool alpha_is_array = problem.alpha.kind == ScalarForm::Kind::array;
  if (alpha_is_array || problem.out_scale.kind == ScalarForm::Kind::array) {
    fail(ErrorCode::invalid_type, alpha_is_array ? "alpha" : "out_scale",
         " cannot be an array when out has dtype ", name(out),
         "; pass a whole number, or use a floating-point out");
  }
  if (problem.activation != Activation::none && problem.activation != Activation::relu) {
    fail(ErrorCode::invalid_argument, "activation '", name(problem.activation),
         "' cannot give an out of dtype ", name(out), "; use 'relu', or a floating-point out");
  }
}

}  // namespace

DType result_dtype(const Operand& a, const Operand& b) { return rule_for(kind_of(a), kind_of(b)).result; }

void check_gate_layout(GateLayout layout, Activation activation) {
  if (layout == GateLayout::halves) return;
  const std::string_view text = name(layout);  // Refuses a number that is no enumerator.
  if (is_gated(activation)) return;
  fail(ErrorCode::invalid_argument, "gate_layout is '", text, "', but activation '", name(activation),
       "' is not gated; use 'swiglu', 'geglu' or 'swiglu_clamped', or leave gate_layout out");
}

void check_types(const Problem& problem) {
  const Kind a = kind_of(problem.a, problem.a_encoding);
  const Kind b = kind_of(problem.b, problem.b_encoding);
  const Rule rule = rule_for(a, b);
  if (is_float4_pair(a, b)) {
    check_in_float4_pair("a", problem.a_encoding);
    check_in_float4_pair("b", problem.b_encoding);
  }
  const auto require_with_inputs = [&](const char* subject, DType dtype, DTypeSet allowed) {
    require(subject, dtype, allowed, a.has_scale || b.has_scale ? "scales and inputs" : "inputs", rule.input);
  };
  if (problem.epilogue)
    return check_epilogue(problem, rule.input == DType::float64 ? rule.out : floats | float8s);
  require_with_inputs("out", problem.out.dtype, rule.out);
  if (is_integer(problem.out.dtype)) {
    check_integer_epilogue(problem);
    return;
  }
  if (problem.c) require_with_inputs("c", problem.c->dtype, rule.c);
  if (problem.bias) require_with_inputs("bias", problem.bias->dtype, rule.bias);
  if (problem.alpha.kind == ScalarForm::Kind::array)
    require_with_inputs("alpha", problem.alpha.dtype, rule.scalar);
  if (problem.out_scale.kind == ScalarForm::Kind::array) {
    require_with_inputs("out_scale", problem.out_scale.dtype, rule.scalar);
  }
}

}  // namespace tilemul
