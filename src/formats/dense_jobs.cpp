// The jobs that make or expand a Scaled or a Packed.
#include <utility>

#include "core/checks.hpp"
#include "core/compact_scales.hpp"
#include "core/describe_operand.hpp"
#include "core/dtype_set.hpp"
#include "core/storage.hpp"
#include "formats/arrays.hpp"
#include "formats/call.hpp"
#include "formats/jobs.hpp"
#include "formats/matrix.hpp"

namespace tilemul::formats {
namespace {

// Whether it is better read, or can only be read, as its transpose.
bool is_turned(const Operand& operand) {
  if (const auto* packed = std::get_if<Packed>(&operand)) return packed->is_transposed;
  if (const auto* sparse = std::get_if<Sparse>(&operand)) return sparse->is_transposed;
  const auto* scaled = std::get_if<Scaled>(&operand);
  const Axes& strides = (scaled != nullptr ? scaled->data : std::get<View>(operand)).strides;
  return strides[strides.size() - 2] == 1 && strides[strides.size() - 1] != 1;
}

std::vector<std::optional<View>> parts_of(const Operand& operand) {
  if (const auto* scaled = std::get_if<Scaled>(&operand)) return {scaled->data, scaled->scale};
  if (const auto* packed = std::get_if<Packed>(&operand))
    return {packed->codes, packed->scale, packed->zeros, packed->row_scale, packed->order};
  if (const auto* sparse = std::get_if<Sparse>(&operand))
    return {sparse->values, sparse->positions, sparse->scale};
  return {std::get<View>(operand)};
}

// Where each row has its own scales, leading axes that continue the rows can join them, and so fill patches.
void merge_batches_into_rows(Job& job) {
  Params& params = job.params;
  int64& rows = params.matrix.rows;
  const auto arrays = {&params.dense, &params.matrix.data, &params.matrix.scale};
  for (uint8& axes = job.constants.batch_axes; axes > 0; --axes) {
    int64& extent = params.batch_shape[axes - 1];
    const auto continues = [&](const Array* array) {
      return array->batch_strides[axes - 1] == rows * array->row_stride;
    };
    if (rows > 1 && extent > 1 && !std::ranges::all_of(arrays, continues)) return;
    for (Array* array : arrays) {
      if (rows == 1) array->row_stride = array->batch_strides[axes - 1];
    }
    rows *= std::exchange(extent, 1);
  }
}

Cut cut_of(Blocks blocks, std::int64_t length, std::int64_t block, std::int64_t scales) {
  constexpr std::int64_t ragged_piece = 128;
  if (block == whole_axis || block > length)
    block = blocks == Blocks::ragged && scales == 1 ? ragged_piece : length;
  block = std::max<std::int64_t>(block, 1);
  return {length, block, scales, divide_up(block, run_length)};
}

// Completes a job of quantising that has its arrays.
void cut_into_blocks(Job& job, Block block, const Axes& scale_shape) {
  Constants& constants = job.constants;
  Params& params = job.params;
  Matrix& matrix = params.matrix;
  std::int64_t row_scales = rows_of(scale_shape);
  std::int64_t column_scales = columns_of(scale_shape);
  if (block.rows == 1 && constants.offsets == no_dtype) {
    merge_batches_into_rows(job);
    row_scales = matrix.rows;
  }
  // Runs are stored along the columns, so the whole job is turned if the data lies the other way.
  if (lies_by_columns(matrix.data)) {
    for (Array* array : {&params.dense, &matrix.data, &matrix.scale}) *array = transposed(*array);
    std::swap(matrix.rows, matrix.columns);
    std::swap(constants.row_blocks, constants.column_blocks);
    std::swap(row_scales, column_scales);
    block = block.transposed();
  }
  constants.dense_by_columns = lies_by_columns(params.dense);
  if (block.columns == 1 && constants.column_blocks == Blocks::even) {
    constants.column_blocks = Blocks::single;
  } else if (block.rows == 1 && constants.row_blocks == Blocks::even) {
    constants.row_blocks = Blocks::single;
  }
  params.row_cut = cut_of(constants.row_blocks, matrix.rows, block.rows, row_scales);
  params.column_cut = cut_of(constants.column_blocks, matrix.columns, block.columns, column_scales);

  params.maxima = {.row_stride = column_scales, .column_stride = 1};
  int64 stride = row_scales * column_scales;
  for (int axis = constants.batch_axes - 1; axis >= 0 && !params.compact_scales; --axis)
    params.maxima.batch_strides[axis] = std::exchange(stride, stride * params.batch_shape[axis]);
}

Job job_over(Device device, const Axes& shape, const PlacedArray& dense) {
  const int batch_axes = shape.size() - 2;
  Job job{.device = device,
          .constants = {.batch_axes = static_cast<uint8>(batch_axes), .dense = dense.layout.dtype},
          .places = {.dense = dense.place}};
  std::copy_n(shape.begin(), batch_axes, job.params.batch_shape);
  job.params.matrix.rows = rows_of(shape);
  job.params.matrix.columns = columns_of(shape);
  job.params.dense = array_of(dense.layout, nullptr);
  return job;
}

// Along a ragged axis the caller chooses how many blocks a group may have.
Axes expected_scale_shape(const Axes& x, const Quantization& quantization, const View& scale) {
  Axes expected = scale_array(x, quantization, scale.dtype).shape;
  if (const int axis = 3 + quantization.ragged_axis;
      expected.size() == 3 && quantization.offsets && scale.shape.size() == 3)
    expected[axis] = std::clamp<std::int64_t>(scale.shape[axis], 1, expected[axis]);
  return expected;
}

Job codes_job(Call& call, PackedFormat format, const View& codes, const View& packed, Array bytes) {
  require_dtype("codes", codes.dtype, {DType::uint8});
  require_dtype("packed", packed.dtype, {DType::uint8});
  const auto is_aligned = [](int64 stride) { return stride % unit_bytes == 0; };
  if (!is_empty(packed) &&
      !(bytes.column_stride == 1 && alignment_of(bytes.data) >= unit_bytes && is_aligned(bytes.row_stride) &&
        std::ranges::all_of(bytes.batch_strides, is_aligned))) {
    fail(ErrorCode::invalid_argument, "packed has strides ", axes_text(packed.strides),
         ", but each of its rows must be contiguous and start at a multiple of ", unit_bytes, " bytes");
  }
  call.job.constants.matrix = {.arrangement = Arrangement::packed, .element = checked_traits_of(format).code};
  call.job.params.matrix.data = in_words(bytes);
  return call.job;
}

Axes packed_shape(const Axes& codes, PackedFormat format) {
  static_cast<void>(name(format));  // Refuses a number that is no enumerator.
  return with_columns(codes, code_bytes(format, columns_of(codes)));
}

}  // namespace

Job fill_job(const MutableView& view, uint32 bits) {
  Job job = Call("out", view).job;
  if (job.constants.dense_by_columns) job = Call("out", view.transposed()).job;
  job.params.fill_bits = bits;
  return job.doing(Pass::fill);
}

Job clear_job(Device device, Buffer words, std::int64_t count) {
  Job job{.device = device, .constants = {.pass = Pass::fill, .dense = DType::int32}, .scratch = words};
  job.params.dense.column_stride = count > 1 ? 1 : 0;
  job.params.matrix.rows = 1;
  job.params.matrix.columns = count;
  return job;
}

Job to_dense_job(const Operand& operand, const MutableView& out) {
  check_operand("operand", operand);
  check_matrix_shape("operand", operand.shape());
  require_shape("out", out.shape, operand.shape());
  check_view("out", out, {operand.device(), "operand"});
  const auto* sparse = std::get_if<Sparse>(&operand);
  require_dtype("out", out.dtype,
                sparse && !sparse->scale ? floats | DTypeSet{sparse->values.dtype} : floats);
  if (const auto* view = std::get_if<View>(&operand))
    require_dtype("operand", view->dtype, floats | eight_bits);

  const bool turned = is_turned(operand);
  Call call("out", turned ? out.transposed() : out);
  call.describe("operand", turned ? operand.transposed() : operand);
  if (!is_empty(out)) check_distinct("out", footprint_of(out));
  for (const std::optional<View>& part : parts_of(operand)) {
    if (part && !is_empty(*part) && !is_empty(out))
      check_apart("out", footprint_of(out), "operand", footprint_of(*part));
  }
  return call.job;
}

Job quantize_job(const View& x, const Quantization& quantization, const MutableView& data,
                 const MutableView& scale) {
  require_dtype("x", x.dtype, floats);
  require_dtype("data", data.dtype, eight_bits);
  Call call("x", x);
  const Axes scale_shape = expected_scale_shape(x.shape, quantization, scale);
  Constants& constants = call.job.constants;
  Params& params = call.job.params;
  Matrix& matrix = params.matrix;
  const Block block = quantization.block;
  require_shape("scale", scale.shape, scale_shape);
  MutableView scales = scale;
  if (const std::optional<View>& offsets = quantization.offsets) {
    constants.batch_axes = 1;
    constants.offsets = offsets->dtype;
    params.offsets = call.input("offsets", *offsets);
    params.groups = offsets->shape[0];
    const int axis = 2 + quantization.ragged_axis;
    const std::int64_t length = x.shape[axis];
    const std::int64_t block_extent = axis == 1 ? block.columns : block.rows;
    // Where one block covers any group, compact scales are the usual ones in another shape.
    params.compact_scales = quantization.compact_scales && skippable_blocks(length, block_extent) > 0;
    if (quantization.compact_scales && !params.compact_scales) {
      check_view("scale", scale, {x.device, "x"});
      scales = by_group(scale, axis, params.groups);
    }
    params.batch_shape[0] = params.compact_scales ? 1 : params.groups;
    params.longest_group =
        params.compact_scales ? length : covered_length(length, block_extent, scales.shape[1 + axis]);
    (quantization.ragged_axis == -1 ? constants.column_blocks : constants.row_blocks) = Blocks::ragged;
  }
  matrix.data = call.result("data", data, x.shape);
  matrix.scale = call.result("scale", scales, scales.shape);
  constants.matrix = {.element = data.dtype, .scale = scale.dtype};
  constants.power_of_two = quantization.power_of_two;

  cut_into_blocks(call.job, block, scales.shape);
  return call.job;
}

Job fill_job(Device device, const Axes& shape, const PlacedArray& array, uint32 bits) {
  Job job = job_over(device, shape, array);
  job.params.fill_bits = bits;
  return job.doing(Pass::fill);
}

Job quantize_job(Device device, const Axes& shape, const ResultForm& form, const PlacedArray& x,
                 const PlacedArray& data, const PlacedArray& scale) {
  Job job = job_over(device, shape, x);
  job.places.data = data.place;
  job.places.scale = scale.place;
  job.params.matrix.data = array_of(data.layout, nullptr);
  job.params.matrix.scale = array_of(scale.layout, nullptr);
  job.constants.matrix = {.element = data.layout.dtype, .scale = scale.layout.dtype};
  job.constants.power_of_two = form.power_of_two;
  cut_into_blocks(job, form.block, blocks_of(shape, form.block));
  return job;
}

Packed packed_of(const View& w, const Packing& packing, const PackedArrays<MutableView>& out) {
  return {packing.format, columns_of(w.shape), group_size_of(packing), out.codes,
          out.scale,      out.zeros,           out.row_scale};
}

Job pack_job(const View& w, const Packing& packing, const PackedArrays<MutableView>& out) {
  const PackedArrays<ArraySpec> specs = packed_arrays(w.shape, w.dtype, packing);
  Call call("w", w);
  call.result({"out", "codes"}, out.codes, specs.codes.shape);
  call.result({"out", "scale"}, out.scale, specs.scale.shape);
  const auto add = [&call](ArrayName subject, const auto& given, const auto& spec) {
    if (given.has_value() != spec.has_value()) {
      fail(ErrorCode::invalid_argument, subject, given ? " is given" : " is missing",
           "; give the arrays that packed_arrays() describes for this packing");
    }
    if (given) call.result(subject, *given, spec->shape);
  };
  add({"out", "zeros"}, out.zeros, specs.zeros);
  add({"out", "row_scale"}, out.row_scale, specs.row_scale);
  call.describe("out", packed_of(w, packing, out));
  call.job.params.column_cut.scales = columns_of(out.scale.shape);
  return call.job;
}

Job pack_codes_job(const View& codes, PackedFormat format, const MutableView& packed) {
  Call call("codes", codes);
  return codes_job(call, format, codes, packed,
                   call.result("packed", packed, packed_shape(codes.shape, format)));
}

Job unpack_codes_job(const View& packed, PackedFormat format, const MutableView& codes) {
  Call call("codes", codes);
  require_shape("packed", packed.shape, packed_shape(codes.shape, format));
  const Array bytes = call.input("packed", packed);
  call.check_writable("codes", codes, true);
  return codes_job(call, format, codes, packed, bytes);
}

}  // namespace tilemul::formats
