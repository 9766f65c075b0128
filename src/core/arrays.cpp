// The stored extents of each array follow from the problem's, by the sizes of core/storage.hpp.
#include "core/arrays.hpp"

#include <new>

#include "core/group_axes.hpp"
#include "core/storage.hpp"

namespace tilemul {
namespace {

constexpr Arguments no_arguments{};

}  // namespace

// An operand that is not dense, with its extents in the product. Gating has not halved b's.
struct ProblemArrays::Side {
  const char* subject;
  const Layout& layout;
  const Encoding& encoding;
  const void* data;
  const EncodingArguments& parts;
  std::int64_t rows;
  std::int64_t columns;
  bool is_compact_along_rows;  // Whether a row of codes or values is a row of this matrix.
  bool is_batched;
  bool has_batched_scale;
  std::int64_t scale_rows;
  std::int64_t scale_columns;
};

[[gnu::always_inline]] inline ProblemArray& ProblemArrays::add(ArrayName name, const Layout& layout,
                                                               std::int64_t rows, std::int64_t columns,
                                                               const void* data, bool is_batched) {
  const bool has_elements = rows > 0 && columns > 0 && (has_batches_ || !is_batched);
  ProblemArray& array = arrays_[count_++];
  array = {name, &layout, rows, columns, data, is_batched, false, has_elements, ProblemArray::Run::none};
  return array;
}

void ProblemArrays::add_vector(ArrayName name, IndexLayout index, std::int64_t extent, const void* data) {
  const Layout& layout = *new (&vectors_[vector_count_++].layout) Layout{
      .dtype = index.dtype, .alignment_bytes = size_bytes(index.dtype), .column_stride = index.stride};
  add(name, layout, 1, extent, data, false);
}

void ProblemArrays::add_encoded(const Side& side) {
  const Encoding& encoding = side.encoding;
  const auto add_blocks = [&](const char* part, const Layout& layout, const void* data) {
    add({side.subject, part}, layout, side.scale_rows, side.scale_columns, data, side.has_batched_scale);
  };
  if (encoding.scale) add_blocks("scale", *encoding.scale, side.parts.scale);
  if (encoding.storage == Storage::plain) return;

  const bool along_rows = side.is_compact_along_rows;
  const std::int64_t length = along_rows ? side.columns : side.rows;
  const auto add_lines = [&](const char* part, const Layout& layout, std::int64_t stored,
                             const void* data) -> ProblemArray& {
    return add({side.subject, part}, layout, along_rows ? side.rows : stored,
               along_rows ? stored : side.columns, data, side.is_batched);
  };
  const auto run = along_rows ? ProblemArray::Run::along_rows : ProblemArray::Run::along_columns;
  if (encoding.storage == Storage::sparse) {
    const DType dtype = side.layout.dtype;
    add_lines("values", side.layout, kept_columns(dtype, length), side.data).run = run;
    add_lines("positions", *encoding.positions, position_bytes(dtype, length), side.parts.positions).run =
        run;
    return;
  }
  add_lines("codes", side.layout, code_bytes(encoding.format, length), side.data).run = run;
  if (encoding.zeros) add_blocks("zeros", *encoding.zeros, side.parts.zeros);
  if (encoding.row_scale) add_lines("row_scale", *encoding.row_scale, 1, side.parts.row_scale);
  if (encoding.has_order) {
    add_vector({side.subject, "order"}, {DType::int32, length > 1 ? 1 : 0}, length, side.parts.order);
  }
}

void ProblemArrays::add_groups(const Problem& problem, const Arguments& arguments) {
  const Grouping& grouping = *problem.grouping;
  const bool masked = grouping.form == Grouping::Form::masked;
  add_vector(masked ? "counts" : "offsets", grouping.offsets, problem.batch_shape[0], arguments.offsets);
  if (grouping.rows) add_vector("rows", *grouping.rows, problem.m, arguments.rows);
  if (grouping.row_weights) {
    add("row_weights", *grouping.row_weights, problem.m, 1, arguments.row_weights, masked);
  }
}

ProblemArrays::ProblemArrays(const Problem& problem) : ProblemArrays(problem, no_arguments) {}

// NOLINTNEXTLINE(*-member-init): only the first count_ arrays are ever read.
ProblemArrays::ProblemArrays(const Problem& problem, const Arguments& arguments)
    : has_batches_(problem.batch_count() > 0) {
  const auto& grouping = problem.grouping;
  const BatchedArrays batched = batched_arrays(problem);
  const bool gated = is_gated(problem.activation);
  const bool ragged_k = grouping && grouping->form == Grouping::Form::ragged_k;
  const std::int64_t k = problem.k;

  const std::int64_t a_rows = grouping && grouping->rows ? grouping->source_rows : problem.m;
  if (problem.a_encoding.storage == Storage::plain) {
    add("a", problem.a, a_rows, k, arguments.a, batched.a);
  }
  if (const Encoding& encoding = problem.a_encoding; !encoding.is_dense()) {
    add_encoded({"a", problem.a, encoding, arguments.a, arguments.a_encoding, a_rows, k, encoding.along_k,
                 batched.a, batched.a || ragged_k, block_count(a_rows, encoding.block.rows),
                 ragged_k ? grouping->scale_blocks[0] : block_count(k, encoding.block.columns)});
  }
  if (problem.b_encoding.storage == Storage::plain) {
    add("b", problem.b, k, problem.n, arguments.b, batched.b).is_gated = gated;
  }
  if (const Encoding& encoding = problem.b_encoding; !encoding.is_dense()) {
    const std::int64_t columns = gated ? 2 * problem.n : problem.n;
    add_encoded({"b", problem.b, encoding, arguments.b, arguments.b_encoding, k, columns, !encoding.along_k,
                 batched.b, batched.b || ragged_k,
                 ragged_k ? grouping->scale_blocks[1] : block_count(k, encoding.block.rows),
                 block_count(columns, encoding.block.columns)});
  }
  if (problem.c) add("c", *problem.c, problem.m, problem.n, arguments.c, batched.out).is_gated = gated;
  if (problem.bias) {
    add("bias", *problem.bias, problem.m, problem.n, arguments.bias, true).is_gated = gated;
  }
  if (problem.alpha.kind == ScalarForm::Kind::array) {
    add_vector("alpha", {problem.alpha.dtype}, 1, arguments.alpha.array);
  }
  if (problem.out_scale.kind == ScalarForm::Kind::array) {
    add_vector("out_scale", {problem.out_scale.dtype}, 1, arguments.out_scale.array);
  }
  if (grouping) add_groups(problem, arguments);
  add("out", problem.out, problem.m, problem.n, arguments.out, batched.out);
}

}  // namespace tilemul
