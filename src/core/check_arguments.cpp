// Whether one run's pointers and scalars fit a Problem.
#include <cmath>

#include "core/arrays.hpp"
#include "core/checks.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

// Keeps the integer epilogue exact in 64 bits.
constexpr double max_integer_factor = 65536;

void check_pointer(const char* subject, const void* data, int alignment_bytes) {
  if (data == nullptr) fail(ErrorCode::invalid_argument, subject, " is a null pointer, but has elements");
  if ((reinterpret_cast<std::uintptr_t>(data) & static_cast<std::uintptr_t>(alignment_bytes - 1)) != 0) {
    fail(ErrorCode::invalid_argument, subject, " is not aligned to the ", alignment_bytes,
         " bytes that the plan was made for; describe() these arrays and make a plan for them");
  }
}

void check_apart(const Footprint& out, const char* subject, const Footprint& input) {
  const Overlap found = overlap(out, input);
  if (found == Overlap::no) return;
  fail(ErrorCode::invalid_argument,
       found == Overlap::yes ? "out shares memory with "
                             : "out has strides too tangled to show that it avoids ",
       subject, "; write to another array, or copy ", subject,
       " first (only c may be out itself, with the same dtype, shape and strides)");
}

void check_factor(const Problem& problem, const char* subject, double value) {
  if (is_integer(problem.out.dtype) &&
      !(std::abs(value) <= max_integer_factor && value == std::trunc(value))) {
    fail(ErrorCode::invalid_argument, subject, " is ", value, ", but with an out of dtype ",
         name(problem.out.dtype), " it must be a whole number within +-", max_integer_factor,
         "; use a floating-point out for other factors");
  }
}

void check_scalar(const Problem& problem, const char* subject, ScalarForm form,
                  const ScalarArgument& scalar) {
  const bool wants_array = form.kind == ScalarForm::Kind::array;
  if (wants_array != (scalar.array != nullptr) ||
      (form.kind != ScalarForm::Kind::number && scalar.number != 1)) {
    const char* const planned = form.kind == ScalarForm::Kind::one ? "1" : "a number";
    fail(ErrorCode::invalid_argument, subject, " has the number ", scalar.number,
         scalar.array != nullptr ? " and an array" : " and no array", ", but the plan was made for ",
         wants_array ? "an array alone" : planned, "; make a plan for this form of ", subject);
  }
  if (wants_array) check_pointer(subject, scalar.array, size_bytes(form.dtype));
  check_factor(problem, subject, scalar.number);
}

void check_addends(const Problem& problem, const Arguments& arguments) {
  if (!problem.bias && arguments.bias != nullptr) {
    fail(ErrorCode::invalid_argument,
         "bias is given, but the plan was made without one; make a plan with it");
  }
  // A beta of 1 is only Arguments' default, unless a c comes with it.
  if (!problem.c && arguments.beta != 0 && (arguments.c != nullptr || arguments.beta != 1)) {
    fail(ErrorCode::invalid_argument, "beta is ", arguments.beta,
         ", but the plan was made without c; make a plan with it");
  }
  if (problem.c && arguments.beta == 0) {
    fail(ErrorCode::invalid_argument,
         "beta is 0, but the plan was made to read c; make a plan with beta = 0");
  }
  check_factor(problem, "beta", arguments.beta);
}

}  // namespace

void check_arguments(const Problem& problem, const Arguments& arguments) {
  check_scalar(problem, "alpha", problem.alpha, arguments.alpha);
  check_scalar(problem, "out_scale", problem.out_scale, arguments.out_scale);
  check_addends(problem, arguments);
  if (has_empty_result(problem)) return;

  const auto operands = operands_of(problem, arguments);
  for (const ProblemArray& operand : operands) {
    if (operand.has_elements()) check_pointer(operand.name, operand.data, operand.layout->alignment_bytes);
  }
  const Footprint out = footprint_of(problem, operands.back());
  // Each element of c is then read by whoever is about to write it.
  const bool in_place =
      arguments.c == arguments.out && problem.c == problem.out && !is_gated(problem.activation);
  for (const ProblemArray& input : std::span(operands).first(operands.size() - 1)) {
    if (!input.has_elements() || (in_place && input.layout == &*problem.c)) continue;
    check_apart(out, input.name, footprint_of(problem, input));
  }
  const auto check_scalar_apart = [&out](const char* subject, ScalarForm form, const void* array) {
    if (array != nullptr) check_apart(out, subject, Footprint(array, size_bytes(form.dtype)));
  };
  check_scalar_apart("alpha", problem.alpha, arguments.alpha.array);
  check_scalar_apart("out_scale", problem.out_scale, arguments.out_scale.array);
}

}  // namespace tilemul
