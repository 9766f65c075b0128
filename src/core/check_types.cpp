// Which dtypes go together: one row for each dtype of the inputs.
#include <initializer_list>
#include <vector>

#include "core/checks.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> members) {
    for (const DType member : members) bits_ |= 1U << static_cast<unsigned>(member);
  }

  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

  [[nodiscard]] bool contains(DType dtype) const {
    const auto index = static_cast<unsigned>(dtype);
    return index < capacity && ((bits_ >> index) & 1U) != 0;
  }

  [[nodiscard]] std::string text() const {
    std::vector<std::string_view> names;
    for (unsigned index = 0; index < capacity; ++index) {
      if (contains(static_cast<DType>(index))) names.push_back(name(static_cast<DType>(index)));
    }
    return join(names);
  }

 private:
  static constexpr unsigned capacity = 32;
  std::uint32_t bits_ = 0;
};

constexpr DTypeSet floats = {DType::float32, DType::float16, DType::bfloat16};
constexpr DTypeSet all_floats = floats | DTypeSet{DType::float64};
constexpr DTypeSet integers = {DType::int8, DType::int32};

struct Rule {
  DTypeSet out;
  DTypeSet addend;  // c and bias.
  DTypeSet scalar;  // alpha and out_scale, as arrays.
};

Rule rule_for(DType a, DType b) {
  constexpr DTypeSet inputs = all_floats | DTypeSet{DType::int8};
  if (a != b) {
    fail(ErrorCode::invalid_type, "a has dtype ", name(a), " but b has dtype ", name(b),
         "; convert one of them, since nothing is converted implicitly");
  }
  if (!inputs.contains(a)) {
    fail(ErrorCode::invalid_type, "a and b have dtype ", name(a), "; convert them to one of ", inputs.text());
  }
  if (a == DType::float64) return {{DType::float64, DType::float32}, all_floats, all_floats};
  if (a == DType::int8) return {floats | integers, floats | integers, floats};
  return {floats, floats, floats};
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

DType result_dtype(DType a, DType b) {
  const Rule rule = rule_for(a, b);
  return rule.out.contains(DType::int32) ? DType::int32 : a;
}

void check_types(const Problem& problem) {
  const DType input = problem.a.dtype;
  const Rule rule = rule_for(input, problem.b.dtype);
  const auto require_with_inputs = [input](const char* subject, DType dtype, DTypeSet allowed) {
    require(subject, dtype, allowed, "inputs", input);
  };
  require_with_inputs("out", problem.out.dtype, rule.out);
  if (is_integer(problem.out.dtype)) {
    check_integer_epilogue(problem);
    return;
  }
  if (problem.c) require_with_inputs("c", problem.c->dtype, rule.addend);
  if (problem.bias) require_with_inputs("bias", problem.bias->dtype, rule.addend);
  if (problem.alpha.kind == ScalarForm::Kind::array)
    require_with_inputs("alpha", problem.alpha.dtype, rule.scalar);
  if (problem.out_scale.kind == ScalarForm::Kind::array) {
    require_with_inputs("out_scale", problem.out_scale.dtype, rule.scalar);
  }
}

}  // namespace tilemul
