// Which arrays of a multiply have its batch axes. In a grouped one, those with a ragged axis do not.
#pragma once

#include "tilemul/problem.hpp"

namespace tilemul {

struct BatchedArrays {
  bool a = true;
  bool b = true;
  bool out = true;  // And c.
};

[[nodiscard]] constexpr BatchedArrays batched_arrays(Grouping::Form form) {
  using enum Grouping::Form;
  return {.a = form == ragged_n || form == masked,
          .b = form == ragged_m || form == masked,
          .out = form == ragged_k || form == masked};
}

[[nodiscard]] inline BatchedArrays batched_arrays(const Problem& problem) {
  return problem.grouping ? batched_arrays(problem.grouping->form) : BatchedArrays{};
}

// Of an epilogue's result. A reduction along a ragged axis has a line for each group.
[[nodiscard]] inline bool has_batch_axes(const Problem& problem, const ResultForm& form) {
  using enum Grouping::Form;
  return batched_arrays(problem).out || form.axis == (problem.grouping->form == ragged_m ? -2 : -1);
}

// Whether `rows` picks the rows of a, or those of b, which lie along K.
[[nodiscard]] inline bool gathers_a(const Problem& problem) {
  return problem.grouping && problem.grouping->rows && problem.grouping->form != Grouping::Form::ragged_k;
}
[[nodiscard]] inline bool gathers_b(const Problem& problem) {
  return problem.grouping && problem.grouping->rows && problem.grouping->form == Grouping::Form::ragged_k;
}

// What offsets divide, or the most that a count may be.
[[nodiscard]] inline std::int64_t ragged_extent(const Problem& problem) {
  const Grouping::Form form = problem.grouping->form;
  if (form == Grouping::Form::ragged_n) return problem.n;
  return form == Grouping::Form::ragged_k ? problem.k : problem.m;
}

}  // namespace tilemul
