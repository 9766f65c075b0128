// Operands are oriented by formats::matrix_of(), as they are for every reader of their layouts.
#include "xpu/shape.hpp"

#include <algorithm>
#include <limits>

#include "core/group_axes.hpp"
#include "epilogue/presets.hpp"
#include "formats/matrix.hpp"
#include "xpu/epilogue.hpp"

namespace tilemul::xpu {
namespace {

using namespace device;  // NOLINT(google-build-using-namespace)

static_assert(sizeof(long) == sizeof(std::int64_t) && batch_axis_limit == max_batch_axes);
static_assert(input_limit == Epilogue::max_arguments && output_limit == Epilogue::max_results);

Array array_of(DType dtype, const formats::Array& strides = {}) {
  Array array{strides.row_stride, strides.column_stride, 0, {}, static_cast<int>(dtype), size_bytes(dtype)};
  std::ranges::copy(strides.batch_strides, array.batch_strides);
  return array;
}

Array array_of(const std::optional<Layout>& layout) {
  if (!layout) return {};
  Array array = array_of(layout->dtype, formats::array_of(*layout, nullptr));
  array.up_offset = layout->up_offset;
  return array;
}

Array array_of(IndexLayout list) { return array_of(list.dtype, {.row_stride = list.stride}); }

// With the stride between its own columns, where pairing has left that between its pairs.
Layout own_layout_of_b(const Problem& problem) {
  Layout b = problem.b;
  const bool neighbour_is_up = problem.gate_layout == GateLayout::interleaved || problem.n == 1;
  if (b.up_offset != 0 && neighbour_is_up) b.column_stride = b.up_offset;
  return b;
}

void add_operand(const Problem& problem, Side side, Shape& shape) {
  const bool is_a = side == side_a;
  const Layout layout = is_a ? problem.a : own_layout_of_b(problem);
  const Encoding& encoding = is_a ? problem.a_encoding : problem.b_encoding;
  const std::optional<Grouping>& grouping = problem.grouping;
  const std::int64_t rows = gathers_a(problem) ? grouping->source_rows : problem.m;
  const std::int64_t lines = is_a ? rows : problem.n * (problem.is_paired() ? 2 : 1);
  const Values nothing{};
  const formats::Matrix matrix = formats::matrix_of(is_a ? formats::Side::a : formats::Side::b, layout,
                                                    encoding, Slots{nothing.data()}, lines, problem.k);
  const bool is_packed = encoding.storage == Storage::packed;
  const formats::MatrixFormat format = formats::format_of(layout, encoding);
  shape.operands[side] = {.lines = lines,
                          .block_rows = matrix.block_rows,
                          .block_columns = matrix.block_columns,
                          .last_block_column = grouping && has_form(shape, Grouping::Form::ragged_k)
                                                   ? grouping->scale_blocks.at(side) - 1
                                                   : std::numeric_limits<long>::max(),
                          .skips_blocks = grouping && grouping->skips_blocks.at(side) ? 1 : 0,
                          .stored_depth = !is_a && gathers_b(problem) ? grouping->source_rows : problem.k,
                          .storage = static_cast<int>(encoding.storage),
                          .type = static_cast<int>(format.element),
                          .bits = bits_in(format.element),
                          .middle_code = static_cast<int>(middle_code(format.element)),
                          .lies_across_k = format.transposed ? 1 : 0,
                          .region = {}};

  Array* const parts = &shape.arrays[part_of(side, part_data)];
  parts[part_data] = array_of(is_packed ? DType::float16 : layout.dtype, matrix.data);
  if (encoding.scale) parts[part_scale] = array_of(encoding.scale->dtype, matrix.scale);
  if (encoding.zeros) parts[part_zeros] = array_of(DType::uint8, matrix.zeros);
  if (encoding.row_scale) parts[part_row_scale] = array_of(DType::float32, matrix.row_scale);
  if (encoding.positions) parts[part_positions] = array_of(DType::uint8, matrix.positions);
  if (encoding.has_order) parts[part_order] = array_of(IndexLayout{DType::int32, 1});
}

void add_epilogue(const Problem& problem, Shape& shape) {
  const EpilogueLayouts layouts = epilogue_of(problem);
  int array = first_input;
  for (const KernelInput& input : kernel_inputs(problem, layouts)) {
    const EpilogueArray given = input.given.value_or(EpilogueArray{});
    shape.tables[array - first_input] = {given.table_rows, given.table_columns};
    shape.arrays[array++] = array_of(given.layout);
  }
  Output* next = shape.outputs;
  bool has_matrix = false;
  for (const EpilogueProgram::Result& result : layouts.program->results) {
    const ResultForm& form = result.form;
    const int halves = result.pairing ? 2 : 1;
    shape.arrays[array] = array_of(layouts.outputs[result.output].layout);
    if (!form.is_reduction() && !std::exchange(has_matrix, true))
      shape.rows_adjoin = shape.arrays[array].row_stride == 1 ? 1 : 0;
    for (int half = 0; half < halves; ++half) {
      const int of_row = half == 0 ? halves : 0;
      *next++ = {array,
                 half,
                 static_cast<int>(form.kind),
                 form.axis,
                 form.axis == -1 ? of_row : form.axis == -2 ? 1 : 0,
                 0,
                 0,
                 0};
    }
    ++array;
  }
}

}  // namespace

Shape shape_of(const Problem& problem) {
  Shape shape{};
  shape.m = problem.m;
  shape.n = problem.n;
  shape.k = static_cast<int>(problem.k);
  shape.batches = problem.batch_count();
  shape.batch_axes = problem.batch_axes;
  std::ranges::copy(problem.batch_shape, shape.batch_shape);
  shape.form = problem.grouping ? static_cast<int>(problem.grouping->form) : batched;
  shape.activation = static_cast<int>(problem.activation);
  shape.is_gated = problem.is_paired() ? 1 : 0;
  shape.gates_interleave = problem.gate_layout == GateLayout::interleaved ? 1 : 0;
  for (const Side side : {side_a, side_b}) add_operand(problem, side, shape);
  add_epilogue(problem, shape);
  if (const std::optional<Grouping>& grouping = problem.grouping) {
    shape.arrays[array_offsets] = array_of(grouping->offsets);
    if (grouping->rows) shape.arrays[array_rows] = array_of(*grouping->rows);
  }
  return shape;
}

Shape quantizing_shape(const formats::Job& job) {
  const formats::Constants& constants = job.constants;
  const formats::Params& params = job.params;
  Shape shape{};
  shape.batch_axes = constants.batch_axes;
  std::ranges::copy(params.batch_shape, shape.batch_shape);
  shape.batches = formats::items_of(job).batches;
  if (constants.pass == formats::Pass::fill) {
    shape.arrays[array_scale] = array_of(constants.dense, params.dense);
    shape.blocks = {0, 0, params.matrix.rows, params.matrix.columns, 0, params.fill_bits};
    return shape;
  }
  shape.m = params.matrix.rows;
  shape.n = params.matrix.columns;
  shape.arrays[array_values] = array_of(constants.dense, params.dense);
  shape.arrays[array_data] = array_of(constants.matrix.element, params.matrix.data);
  shape.arrays[array_scale] = array_of(constants.matrix.scale, params.matrix.scale);
  shape.blocks = {params.row_cut.block,     params.column_cut.block,        params.row_cut.scales,
                  params.column_cut.scales, constants.power_of_two ? 1 : 0, 0};
  return shape;
}

}  // namespace tilemul::xpu
