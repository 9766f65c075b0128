// The reader of formats/host_device does the work. This gives it one panel's batches.
#include "cuda/common/host/expansion.hpp"

#include "core/arithmetic.hpp"
#include "core/group_axes.hpp"
#include "core/text.hpp"
#include "cuda/common/host/printing.hpp"
#include "cuda/common/host/program.hpp"
#include "formats/matrix.hpp"

namespace tilemul::cuda {
namespace {

const Layout& layout_of(const Problem& problem, const Input& input) {
  return input.axis == m_axis ? problem.a : problem.b;
}
const Encoding& encoding_of(const Problem& problem, const Input& input) {
  return input.axis == m_axis ? problem.a_encoding : problem.b_encoding;
}

formats::MatrixFormat format_of(const Problem& problem, const Input& input) {
  formats::MatrixFormat format = formats::format_of(layout_of(problem, input), encoding_of(problem, input));
  // The multiply applies those.
  if (format.has_row_scale && input.line_scale) {
    format.has_row_scale = false;
  } else if (input.line_scale || input.depth_scale) {
    format.scale = no_dtype;
  }
  return format;
}

void bind_batches(const BoundPanel& bound, int element_bytes, formats::Array& array) {
  if (array.data == nullptr) return;
  Layout layout;
  std::ranges::copy(array.batch_strides, layout.batch_strides.begin());
  const ResultAxes strides = array_of(bound.plan.problem, layout).strides;
  for (std::size_t axis = 0; axis < m_axis; ++axis)
    array.data += bound.panel.first[axis] * strides[axis] * element_bytes;
  array.batch_strides[0] = strides[outer_batch_axis];
  array.batch_strides[1] = strides[inner_batch_axis];
}

}  // namespace

Program expand_program(const Problem& problem, const Task& task, const Input& input) {
  return program_of(
      {.name = "tilemul_expand",
       .header = "common/device/expand.cuh",
       .constants = concat("Expansion constants",
                           print(device::Expansion{repacking_of(task, input), format_of(problem, input),
                                                   input.skips_blocks})),
       .function = "expand",
       .params = "ExpandParams",
       .threads = device::max_block_threads});
}

device::ExpandParams expand_params(const BoundPanel& bound, const Input& input, int half,
                                   const device::RepackParams& copy) {
  const Problem& problem = bound.plan.problem;
  const bool is_a = input.axis == m_axis;
  const Encoding& encoding = encoding_of(problem, input);
  const std::int64_t lines = gathers_a(problem) && is_a ? problem.grouping->source_rows
                                                        : bound.task.extents[input.axis] * input.halves;
  const std::int64_t first = bound.panel.first[input.axis];
  device::ExpandParams params{
      .copy = copy,
      .matrix = formats::matrix_of(is_a ? formats::Side::a : formats::Side::b, layout_of(problem, input),
                                   encoding, bound.slots, lines, problem.k),
      .first_line = input.halves > 1 ? problem.column_of_b(first, half) : first,
      .line_step = static_cast<device::int32>(input.halves > 1 ? problem.column_of_b(1, 0) : 1),
      .lines = copy.rows,
      .longest_group = copy.depth};

  formats::Matrix& matrix = params.matrix;
  // The reader takes b by its own columns, where the problem has paired them.
  if (input.halves > 1 && encoding.storage == Storage::plain && (problem.n == 1 || params.line_step == 2))
    matrix.data.row_stride = problem.b.up_offset;
  bind_batches(bound, encoding.storage == Storage::packed ? 2 : device::size_of(input.array.element),
               matrix.data);
  if (encoding.scale) bind_batches(bound, size_bytes(encoding.scale->dtype), matrix.scale);
  bind_batches(bound, 1, matrix.zeros);
  bind_batches(bound, sizeof(float), matrix.row_scale);
  bind_batches(bound, 1, matrix.positions);

  if (bound.task.has_ragged_k() && problem.grouping && encoding.scale) {
    const std::int64_t blocks = problem.grouping->scale_blocks.at(input.axis - m_axis);
    params.longest_group = static_cast<device::int32>(
        std::min<std::int64_t>(std::min<std::int64_t>(matrix.block_columns, problem.k) * blocks, problem.k));
  }
  if (encoding.has_order && !encoding.along_k) {
    params.copy.rows = static_cast<device::int32>(lines);
    params.copy.row_groups = divide_up(static_cast<device::uint32>(lines), copy.row_lanes);
  }
  return params;
}

}  // namespace tilemul::cuda
