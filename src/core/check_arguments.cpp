// Whether one run's pointers and scalars fit a Problem.
#include <algorithm>
#include <cmath>

#include "core/checks.hpp"
#include "core/epilogue_program.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

// Keeps the integer epilogue exact in 64 bits.
constexpr double max_integer_factor = 65536;

void check_pointer(ArrayName subject, const void* data, int alignment_bytes) {
  if (data == nullptr) fail(ErrorCode::invalid_argument, subject, " is a null pointer, but has elements");
  if ((reinterpret_cast<std::uintptr_t>(data) & static_cast<std::uintptr_t>(alignment_bytes - 1)) != 0) {
    fail(ErrorCode::invalid_argument, subject, " is not aligned to the ", alignment_bytes,
         " bytes that the plan was made for; describe() these arrays and make a plan for them");
  }
}

// The usual case, settled without moving the footprints: one ends before the other begins.
bool lie_apart(const Footprint& first, const void* first_data, const Footprint& second,
               const void* second_data) {
  const std::uint64_t distance = second.begin() + reinterpret_cast<std::uintptr_t>(second_data) -
                                 first.begin() - reinterpret_cast<std::uintptr_t>(first_data);
  return distance >= static_cast<std::uint64_t>(first.span_bytes()) &&
         -distance >= static_cast<std::uint64_t>(second.span_bytes());
}

void check_factor(const Problem& problem, const char* subject, double value) {
  if (is_integer(problem.out.dtype) &&
      !(std::abs(value) <= max_integer_factor && value == std::trunc(value))) {
    fail(ErrorCode::invalid_argument, subject, " is ", value, ", but with an out of dtype ",
         name(problem.out.dtype), " it must be a whole number within +-", max_integer_factor,
         "; use a floating-point out for other factors");
  }
}

void check_scalar(const Problem& problem, const char* subject, ScalarForm form, const void* array,
                  double number) {
  const bool wants_array = form.kind == ScalarForm::Kind::array;
  if (wants_array != (array != nullptr) || (form.kind != ScalarForm::Kind::number && number != 1)) {
    const char* const planned = form.kind == ScalarForm::Kind::one ? "1" : "a number";
    fail(ErrorCode::invalid_argument, subject, " has the number ", number,
         array != nullptr ? " and an array" : " and no array", ", but the plan was made for ",
         wants_array ? "an array alone" : planned, "; make a plan for this form of ", subject);
  }
  check_factor(problem, subject, number);
}

void check_planned(ArrayName subject, const void* data, bool is_planned) {
  if (data != nullptr && !is_planned) {
    fail(ErrorCode::invalid_argument, subject,
         " is given, but the plan was made without one; make a plan with it");
  }
}

void check_planned(const char* subject, Slots slots, Slot operand, const Encoding& encoding) {
  check_planned({subject, "scale"}, slots[operand + part_scale], encoding.scale.has_value());
  check_planned({subject, "zeros"}, slots[operand + part_zeros], encoding.zeros.has_value());
  check_planned({subject, "row_scale"}, slots[operand + part_row_scale], encoding.row_scale.has_value());
  check_planned({subject, "positions"}, slots[operand + part_positions], encoding.positions.has_value());
  check_planned({subject, "order"}, slots[operand + part_order], encoding.has_order);
}

void check_nothing_is_ignored(const Problem& problem, Slots slots) {
  const auto& grouping = problem.grouping;
  check_planned("a", slots, slot_a, problem.a_encoding);
  check_planned("b", slots, slot_b, problem.b_encoding);
  check_planned("bias", slots[slot_bias], problem.bias.has_value());
  check_planned("offsets", slots[slot_offsets], grouping.has_value());
  check_planned("rows", slots[slot_rows], grouping && grouping->rows);
  check_planned("row_weights", slots[slot_row_weights], grouping && grouping->row_weights);
}

void check_beta(const Problem& problem, Slots slots) {
  const double beta = slots.number(slot_beta_number);
  // A beta of 1 is only Arguments' default, unless a c comes with it.
  if (!problem.c && beta != 0 && (slots[slot_c] != nullptr || beta != 1)) {
    fail(ErrorCode::invalid_argument, "beta is ", beta,
         ", but the plan was made without c; make a plan with it");
  }
  if (problem.c && beta == 0) {
    fail(ErrorCode::invalid_argument,
         "beta is 0, but the plan was made to read c; make a plan with beta = 0");
  }
  check_factor(problem, "beta", beta);
}

const Layout& layout_in(const Problem& problem, int slot) {
  if (!problem.epilogue) return slot == slot_c ? *problem.c : problem.out;
  const auto& arrays =
      slot == slot_out || slot >= slot_results ? problem.epilogue->outputs : problem.epilogue->inputs;
  return *std::ranges::find(arrays, slot, &EpilogueArray::slot)->layout;
}

// Each element of the input is then read by whoever is about to write it.
bool is_in_place(const Problem& problem, const ProblemArray& out, const ProblemArray& input) {
  return out.may_be_in_place && input.may_be_in_place && !input.is_written &&
         layout_in(problem, out.slot) == layout_in(problem, input.slot);
}

}  // namespace

void check_apart(ArrayName result, const Footprint& footprint, ArrayName subject, const Footprint& other,
                 const char* note) {
  const Overlap found = overlap(footprint, other);
  if (found == Overlap::no) return;
  fail(ErrorCode::invalid_argument, result,
       found == Overlap::yes ? " shares memory with " : " has strides too tangled to show that it avoids ",
       subject, "; write to another array, or copy ", subject, " first", note);
}

void check_arguments(const Problem& problem, std::span<const ProblemArray> arrays, Slots slots) {
  check_scalar(problem, "alpha", problem.alpha, slots[slot_alpha], slots.number(slot_alpha_number));
  check_scalar(problem, "out_scale", problem.out_scale, slots[slot_out_scale],
               slots.number(slot_out_scale_number));
  check_nothing_is_ignored(problem, slots);
  check_beta(problem, slots);
  if (!touches_memory(problem)) return;

  for (const ProblemArray& array : arrays) {
    if (array.has_elements) check_pointer(array.name, slots[array.slot], array.alignment_bytes);
  }
  for (std::size_t i = arrays.size(); i > 0 && arrays[i - 1].is_written; --i) {
    const ProblemArray& out = arrays[i - 1];
    for (const ProblemArray& other : arrays.first(out.has_elements ? i - 1 : 0)) {
      const void* const data = slots[other.slot];
      if (!other.has_elements || lie_apart(out.footprint, slots[out.slot], other.footprint, data)) continue;
      if (data == slots[out.slot] && is_in_place(problem, out, other)) continue;
      check_apart(
          out.name, out.footprint.at(slots[out.slot]), other.name, other.footprint.at(data),
          problem.epilogue
              ? " (only an epilogue's argument may be its result, with the same dtype, shape and strides)"
              : " (only c may be out itself, with the same dtype, shape and strides)");
    }
  }
}

void check_epilogue_arguments(const Problem& problem, const Arguments& arguments) {
  const EpilogueProgram* const program = problem.epilogue ? problem.epilogue->program.get() : nullptr;
  const std::size_t planned = program != nullptr ? program->names.size() : 0;
  const std::size_t results = program != nullptr ? program->output_count() - 1 : 0;
  if (arguments.epilogue.size() != planned || arguments.results.size() != results) {
    fail(ErrorCode::invalid_argument, "epilogue and results have ", arguments.epilogue.size(), " and ",
         arguments.results.size(), " entries, but the plan was made for ", planned, " and ", results);
  }
  if (program == nullptr) return;
  for (const ProblemArray& array : ProblemArrays(problem)) {
    if (array.slot < slot_arguments || array.is_written || !array.has_elements) continue;
    check_pointer(array.name, arguments.epilogue[array.slot - slot_arguments].array, array.alignment_bytes);
  }
  for (std::size_t i = 0; i < program->inputs.size(); ++i) {
    const std::size_t argument = program->inputs[i].argument;
    if (problem.epilogue->inputs[i].layout || arguments.epilogue[argument].array == nullptr) continue;
    fail(ErrorCode::invalid_argument, program->names[argument],
         " is an array, but the plan was made for a number; make a plan for this form of it");
  }
}

}  // namespace tilemul
