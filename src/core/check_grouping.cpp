// What each form of a grouped multiply may have.
#include <algorithm>

#include "core/checks.hpp"
#include "core/dtype_set.hpp"
#include "core/group_axes.hpp"

namespace tilemul {
namespace {

using Form = Grouping::Form;

void check_storage(const char* subject, const Encoding& encoding, bool is_batched) {
  if (is_batched || encoding.storage == Storage::plain) return;
  fail(ErrorCode::invalid_type, subject, " is ", encoding.storage == Storage::packed ? "Packed" : "Sparse",
       ", but the offsets divide it; only the operand with a leading group axis may be, so pass a dense or "
       "Scaled one");
}

void check_rows(const Problem& problem) {
  const Grouping& grouping = *problem.grouping;
  const bool of_b = gathers_b(problem);
  require_well_formed((grouping.form == Form::ragged_m || of_b) && grouping.source_rows >= 0, "rows",
                      "needs a ragged M or K, and source_rows must not be negative");
  require_dtype("rows", grouping.rows->dtype, index_types);
  if (const std::int64_t entries = ragged_extent(problem); grouping.source_rows == 0 && entries > 0) {
    fail(ErrorCode::invalid_argument, "rows has ", entries, " entries, but ", of_b ? 'b' : 'a',
         " has no row for them to name");
  }
  if (of_b && size_bytes(problem.b.dtype) == 1) {
    fail(ErrorCode::invalid_type, "rows is given along a ragged K, but b has dtype ", name(problem.b.dtype),
         "; gather its rows before quantising them, or pass a dense b of 16 bits or more");
  }
}

void check_row_weights(const Problem& problem) {
  const Grouping& grouping = *problem.grouping;
  require_well_formed(grouping.form == Form::ragged_m || grouping.form == Form::masked, "row_weights",
                      "needs a ragged or masked M");
  require_dtype("row_weights", grouping.row_weights->dtype, floats);
  if (is_integer(problem.out.dtype)) {
    fail(ErrorCode::invalid_type, "row_weights is given, but out has dtype ", name(problem.out.dtype),
         "; use a floating-point out");
  }
}

}  // namespace

void check_grouping(const Problem& problem) {
  const Grouping& grouping = *problem.grouping;
  require_well_formed(grouping.form <= Form::masked && problem.batch_axes == 1 &&
                          std::ranges::min(grouping.scale_blocks) >= 1,
                      "a grouping", "needs a form, one batch axis and at least one block of scales");
  require_dtype(grouping.form == Form::masked ? "counts" : "offsets", grouping.offsets.dtype, index_types);
  const BatchedArrays batched = batched_arrays(grouping.form);
  // Two Packed operands are FP4, and both have whole rows along K.
  const bool has_float4_rows = grouping.form == Form::ragged_m &&
                               problem.a_encoding.storage == Storage::packed &&
                               problem.b_encoding.storage == Storage::packed;
  check_storage("a", problem.a_encoding, batched.a || has_float4_rows);
  check_storage("b", problem.b_encoding, batched.b);
  require_well_formed(grouping.form != Form::ragged_n || !problem.is_paired(), "a ragged N",
                      "cannot be gated");
  if (grouping.rows) check_rows(problem);
  if (grouping.row_weights) check_row_weights(problem);
}

}  // namespace tilemul
