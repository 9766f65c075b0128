// The stored extents of each array follow from the problem's, by the sizes of core/storage.hpp.
#include "core/arrays.hpp"

#include <new>

#include "core/epilogue_program.hpp"
#include "core/group_axes.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"

namespace tilemul {

const char* output_name(std::size_t output) {
  static const auto* const names = [] {
    auto* const all = new std::vector<std::string>{"out"};
    while (all->size() < 2 * Epilogue::max_results) all->push_back(concat("results[", all->size() - 1, ']'));
    return all;
  }();
  return names->at(output).c_str();
}

// An operand that is not dense, with its extents in the product. Gating has not halved b's.
struct ProblemArrays::Side {
  const char* subject;
  const Layout& layout;
  const Encoding& encoding;
  Slot slot;
  std::int64_t rows;
  std::int64_t columns;
  bool is_compact_along_rows;  // Whether a row of codes or values is a row of this matrix.
  bool is_batched;
  bool has_batched_scale;
  std::int64_t scale_rows;
  std::int64_t scale_columns;
};

ProblemArray& ProblemArrays::add(const ArrayName& name, const Layout& layout, std::int64_t rows,
                                 std::int64_t columns, int slot, bool is_batched) {
  ProblemArray& array = arrays_[count_++];
  array.name.subject = name.subject;
  array.name.part = name.part;
  array.layout = &layout;
  array.rows = rows;
  array.columns = columns;
  array.slot = slot;
  array.alignment_bytes = layout.alignment_bytes;
  array.is_batched = is_batched;
  array.is_gated = false;
  array.is_written = slot == slot_out || slot >= slot_results;
  array.may_be_in_place = false;
  array.has_elements = rows > 0 && columns > 0 && (has_batches_ || !is_batched);
  array.run = ProblemArray::Run::none;
  Footprint& footprint = *new (&array.footprint) Footprint(nullptr, size_bytes(layout.dtype));
  for (std::size_t axis = 0; is_batched && axis < static_cast<std::size_t>(problem_.batch_axes); ++axis) {
    footprint.add_axis(problem_.batch_shape[axis], layout.batch_strides[axis]);
  }
  footprint.add_axis(rows, layout.row_stride);
  footprint.add_axis(columns, layout.column_stride);
  if (layout.up_offset != 0) footprint.add_axis(2, layout.up_offset);
  return array;
}

void ProblemArrays::add_vector(ArrayName name, IndexLayout index, std::int64_t extent, int slot) {
  const Layout& layout = *new (&vectors_[vector_count_++].layout) Layout{
      .dtype = index.dtype, .alignment_bytes = size_bytes(index.dtype), .column_stride = index.stride};
  add(name, layout, 1, extent, slot, false);
}

void ProblemArrays::add_encoded(const Side& side) {
  const Encoding& encoding = side.encoding;
  const auto add_blocks = [&](const char* part, const Layout& layout, int slot) {
    add({side.subject, part}, layout, side.scale_rows, side.scale_columns, slot, side.has_batched_scale);
  };
  if (encoding.scale) add_blocks("scale", *encoding.scale, side.slot + part_scale);
  if (encoding.storage == Storage::plain) return;

  const bool along_rows = side.is_compact_along_rows;
  const std::int64_t length = along_rows ? side.columns : side.rows;
  const auto add_lines = [&](const char* part, const Layout& layout, std::int64_t stored,
                             int slot) -> ProblemArray& {
    return add({side.subject, part}, layout, along_rows ? side.rows : stored,
               along_rows ? stored : side.columns, slot, side.is_batched);
  };
  const auto run = along_rows ? ProblemArray::Run::along_rows : ProblemArray::Run::along_columns;
  if (encoding.storage == Storage::sparse) {
    const DType dtype = side.layout.dtype;
    add_lines("values", side.layout, kept_columns(dtype, length), side.slot).run = run;
    add_lines("positions", *encoding.positions, position_bytes(dtype, length), side.slot + part_positions)
        .run = run;
    return;
  }
  add_lines("codes", side.layout, code_bytes(encoding.format, length), side.slot).run = run;
  if (encoding.zeros) add_blocks("zeros", *encoding.zeros, side.slot + part_zeros);
  if (encoding.row_scale) add_lines("row_scale", *encoding.row_scale, 1, side.slot + part_row_scale);
  if (encoding.has_order) {
    add_vector({side.subject, "order"}, {DType::int32, length > 1 ? 1 : 0}, length, side.slot + part_order);
  }
}

void ProblemArrays::add_groups() {
  const Problem& problem = problem_;
  const Grouping& grouping = *problem.grouping;
  const bool masked = grouping.form == Grouping::Form::masked;
  add_vector(masked ? "counts" : "offsets", grouping.offsets, problem.batch_shape[0], slot_offsets);
  if (grouping.rows) add_vector("rows", *grouping.rows, ragged_extent(problem), slot_rows);
  if (grouping.row_weights) {
    add("row_weights", *grouping.row_weights, problem.m, 1, slot_row_weights, masked);
  }
}

void ProblemArrays::add_epilogue() {
  using Kind = EpilogueProgram::Input::Kind;
  const Problem& problem = problem_;
  const auto& [program, inputs, outputs] = *problem.epilogue;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].layout) continue;
    const EpilogueProgram::Input& input = program->inputs[i];
    const bool is_table = input.kind == Kind::table;
    const std::int64_t columns = is_table                    ? inputs[i].table_columns
                                 : input.kind == Kind::index ? 1
                                                             : problem.n;
    ProblemArray& array =
        add(program->names[input.argument].c_str(), *inputs[i].layout,
            is_table ? inputs[i].table_rows : problem.m, columns, inputs[i].slot, !is_table);
    array.is_gated = input.pairing.has_value();
    array.may_be_in_place = input.kind == Kind::values;
  }
  for (const EpilogueProgram::Result& result : program->results) {
    const ResultForm& form = result.form;
    const bool is_batched = has_batch_axes(problem, form);
    const auto add_output = [&](std::size_t output, std::int64_t rows,
                                std::int64_t columns) -> ProblemArray& {
      return add(output_name(output), output == 0 ? problem.out : *outputs[output].layout, rows, columns,
                 outputs[output].slot, is_batched);
    };
    ProblemArray& array =
        add_output(result.output, form.axis == -2 ? 1 : problem.m, form.axis == -1 ? 1 : problem.n);
    array.is_gated = result.pairing && form.axis != -1;
    array.may_be_in_place = form.kind == ResultForm::Kind::matrix;
    if (form.kind != ResultForm::Kind::quantized) continue;
    add_output(result.output + 1, block_count(problem.m, form.block.rows),
               block_count(problem.n * (result.pairing ? 2 : 1), form.block.columns));
  }
}

// NOLINTNEXTLINE(*-member-init): only the first count_ arrays are ever read.
ProblemArrays::ProblemArrays(const Problem& problem)
    : problem_(problem), has_batches_(problem.batch_count() > 0) {
  const auto& grouping = problem.grouping;
  const BatchedArrays batched = batched_arrays(problem);
  const bool gated = problem.is_paired();
  const bool ragged_k = grouping && grouping->form == Grouping::Form::ragged_k;
  const std::int64_t k = problem.k;

  const std::int64_t a_rows = gathers_a(problem) ? grouping->source_rows : problem.m;
  if (problem.a_encoding.storage == Storage::plain) {
    add("a", problem.a, a_rows, k, slot_a, batched.a);
  }
  if (const Encoding& encoding = problem.a_encoding; !encoding.is_dense()) {
    add_encoded({"a", problem.a, encoding, slot_a, a_rows, k, encoding.along_k, batched.a,
                 batched.a || ragged_k, block_count(a_rows, encoding.block.rows),
                 ragged_k ? grouping->scale_blocks[0] : block_count(k, encoding.block.columns)});
  }
  if (problem.b_encoding.storage == Storage::plain) {
    add("b", problem.b, gathers_b(problem) ? grouping->source_rows : k, problem.n, slot_b, batched.b)
        .is_gated = gated;
  }
  if (const Encoding& encoding = problem.b_encoding; !encoding.is_dense()) {
    const std::int64_t columns = gated ? 2 * problem.n : problem.n;
    add_encoded({"b", problem.b, encoding, slot_b, k, columns, !encoding.along_k, batched.b,
                 batched.b || ragged_k,
                 ragged_k ? grouping->scale_blocks[1] : block_count(k, encoding.block.rows),
                 block_count(columns, encoding.block.columns)});
  }
  if (problem.c) {
    ProblemArray& c = add("c", *problem.c, problem.m, problem.n, slot_c, batched.out);
    c.is_gated = gated;
    c.may_be_in_place = !gated;
  }
  if (problem.bias) {
    add("bias", *problem.bias, problem.m, problem.n, slot_bias, true).is_gated = gated;
  }
  if (problem.alpha.kind == ScalarForm::Kind::array) {
    add_vector("alpha", {problem.alpha.dtype}, 1, slot_alpha);
  }
  if (problem.out_scale.kind == ScalarForm::Kind::array) {
    add_vector("out_scale", {problem.out_scale.dtype}, 1, slot_out_scale);
  }
  if (grouping) add_groups();
  if (problem.epilogue) {
    add_epilogue();
  } else {
    add("out", problem.out, problem.m, problem.n, slot_out, batched.out).may_be_in_place = true;
  }
}

std::vector<ProblemArray> ProblemArrays::without_layouts() const {
  std::vector<ProblemArray> copies(begin(), end());
  for (ProblemArray& copy : copies) copy.layout = nullptr;
  return copies;
}

}  // namespace tilemul
