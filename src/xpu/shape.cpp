// Operands are oriented by formats::matrix_of(), as they are for every reader of their layouts.
#include "xpu/shape.hpp"

#include <algorithm>
#include <limits>

#include "formats/matrix.hpp"

namespace tilemul::xpu {
namespace {

using namespace device;  // NOLINT(google-build-using-namespace)

static_assert(sizeof(long) == sizeof(std::int64_t) && batch_axis_limit == max_batch_axes);
static_assert(type_int64 == static_cast<int>(DType::int64));
static_assert(swiglu_clamped == static_cast<int>(tilemul::Activation::swiglu_clamped));
static_assert(storage_sparse == static_cast<int>(tilemul::Storage::sparse));
static_assert(masked == static_cast<int>(Grouping::Form::masked));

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

Array array_of(ScalarForm scalar) {
  return scalar.kind == ScalarForm::Kind::array ? array_of(scalar.dtype) : Array{};
}

int code_type(PackedFormat format) {
  constexpr std::array types{type_uint4, type_uint8, type_float8_e4m3fn, type_float4_e2m1fn,
                             type_float4_e2m1fn};
  return types.at(static_cast<std::size_t>(format));
}

// With the stride between its own columns, where a gated activation has left that between its gates.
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
  const std::int64_t rows = grouping && grouping->rows ? grouping->source_rows : problem.m;
  const std::int64_t lines = is_a ? rows : problem.n * (is_gated(shape) ? 2 : 1);
  const formats::Matrix matrix = formats::matrix_of(is_a ? formats::Side::a : formats::Side::b, layout,
                                                    encoding, nullptr, {}, lines, problem.k);
  const bool is_packed = encoding.storage == tilemul::Storage::packed;
  shape.operands[side] = {.lines = lines,
                          .block_rows = matrix.block_rows,
                          .block_columns = matrix.block_columns,
                          .last_block_column = grouping && shape.form == ragged_k
                                                   ? grouping->scale_blocks.at(side) - 1
                                                   : std::numeric_limits<long>::max(),
                          .storage = static_cast<int>(encoding.storage),
                          .type = is_packed ? code_type(encoding.format) : static_cast<int>(layout.dtype),
                          .lies_across_k = formats::format_of(layout, encoding).transposed ? 1 : 0,
                          .region = {}};

  Array* const parts = &shape.arrays[part_of(side, part_data)];
  parts[part_data] = array_of(is_packed ? DType::float16 : layout.dtype, matrix.data);
  if (encoding.scale) parts[part_scale] = array_of(encoding.scale->dtype, matrix.scale);
  if (encoding.zeros) parts[part_zeros] = array_of(DType::uint8, matrix.zeros);
  if (encoding.row_scale) parts[part_row_scale] = array_of(DType::float32, matrix.row_scale);
  if (encoding.positions) parts[part_positions] = array_of(DType::uint8, matrix.positions);
  if (encoding.has_order) parts[part_order] = array_of(IndexLayout{DType::int32, 1});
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
  shape.gates_interleave = is_gated(shape) && problem.gate_layout == GateLayout::interleaved ? 1 : 0;
  for (const Side side : {side_a, side_b}) add_operand(problem, side, shape);
  shape.arrays[array_out] = array_of(problem.out);
  shape.arrays[array_c] = array_of(problem.c);
  shape.arrays[array_bias] = array_of(problem.bias);
  shape.arrays[array_alpha] = array_of(problem.alpha);
  shape.arrays[array_out_scale] = array_of(problem.out_scale);
  if (const std::optional<Grouping>& grouping = problem.grouping) {
    shape.arrays[array_row_weights] = array_of(grouping->row_weights);
    shape.arrays[array_offsets] = array_of(grouping->offsets);
    if (grouping->rows) shape.arrays[array_rows] = array_of(*grouping->rows);
  }
  return shape;
}

Addresses addresses_of(const Shape& shape, const Arguments& arguments) {
  const EncodingArguments& a = arguments.a_encoding;
  const EncodingArguments& b = arguments.b_encoding;
  Addresses addresses{arguments.a,
                      a.scale,
                      a.zeros,
                      a.row_scale,
                      a.positions,
                      a.order,
                      arguments.b,
                      b.scale,
                      b.zeros,
                      b.row_scale,
                      b.positions,
                      b.order,
                      arguments.out,
                      arguments.c,
                      arguments.bias,
                      arguments.row_weights,
                      arguments.offsets,
                      arguments.rows,
                      arguments.alpha.array,
                      arguments.out_scale.array};
  for (int array = 0; array < array_count; ++array) {
    if (!has(shape, array)) addresses.at(array) = nullptr;
  }
  return addresses;
}

}  // namespace tilemul::xpu
