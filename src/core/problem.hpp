// What the library itself needs to know of a Problem.
#pragma once

#include <cstdint>
#include <string>

#include "core/group_axes.hpp"
#include "tilemul/problem.hpp"

namespace tilemul {

// Leaves room to round K up to any tile in 32 bits.
inline constexpr std::int64_t max_k = (std::int64_t{1} << 31) - (1 << 16);
inline constexpr int max_alignment_bytes = 16;

// With no groups at all, a ragged result still has to be set to zero.
[[nodiscard]] inline bool has_empty_result(const Problem& problem) {
  return problem.m == 0 || problem.n == 0 || (problem.batch_count() == 0 && batched_arrays(problem).out);
}

// Even with an empty product, indices are read, and an epilogue's reductions of nothing are written.
[[nodiscard]] inline bool touches_memory(const Problem& problem) {
  return problem.grouping || problem.epilogue || !has_empty_result(problem);
}

// The two halves of describe(). The first checks only that the views agree, and gives a Problem that may
// break every other rule. `groups` is null unless the call is a grouped one.
[[nodiscard]] Description describe_views(const Operand& a, const Operand& b, const Groups* groups,
                                         const MutableView& out, const Options& options);
void check_and_merge(Description& call);

// Merges batch axes with each other, and into m, wherever every array's strides allow. Not for groups.
void merge_batch_axes(Problem& problem);

// One line, for logs, errors and explain().
[[nodiscard]] std::string problem_text(const Problem& problem);
// The part of it that gives the batches or groups, and the operands' formats.
[[nodiscard]] std::string structure_text(const Problem& problem);

}  // namespace tilemul
