// What the caller must allocate for each conversion. These functions also refuse bad options.
#include "formats/arrays.hpp"

#include <algorithm>
#include <array>

#include "core/checks.hpp"
#include "core/dtype_set.hpp"
#include "core/storage.hpp"
#include "formats/scale_layout.hpp"

namespace tilemul {
namespace {

ArraySpec spec_of(DType dtype, const Axes& shape, const Axes& strides, const Axes& padded_shape) {
  std::int64_t bytes = size_bytes(dtype);
  for (const std::int64_t extent : padded_shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      fail(ErrorCode::out_of_memory, "an array of shape ", axes_text(shape),
           " is more than any memory holds");
  }
  return {dtype, shape, strides, static_cast<std::size_t>(bytes)};
}

ArraySpec row_major(DType dtype, const Axes& shape) {
  return spec_of(dtype, shape, contiguous_strides(shape), shape);
}

ArraySpec column_major(DType dtype, const Axes& shape) {
  return spec_of(dtype, shape, swap_last_two(contiguous_strides(swap_last_two(shape))), shape);
}

ArraySpec aligned_rows(DType dtype, const Axes& matrix, std::int64_t length) {
  const Axes padded = with_columns(matrix, round_up(length, unit_bytes / size_bytes(dtype)));
  return spec_of(dtype, with_columns(matrix, length), contiguous_strides(padded), padded);
}

void check_ragged(const Axes& shape, const Quantization& quantization) {
  const View& offsets = *quantization.offsets;
  require_dtype("offsets", offsets.dtype, index_types);
  if (offsets.shape.size() != 1 || offsets.shape[0] < 0 || shape.size() != 2) {
    fail(ErrorCode::invalid_argument, "offsets has shape ", axes_text(offsets.shape), " and x has shape ",
         axes_text(shape), ", but offsets must have one axis, and x must then have two");
  }
}

}  // namespace

void formats::check_matrix_shape(const char* subject, const Axes& shape) {
  if (shape.size() < 2 || std::ranges::min(shape) < 0 || std::ranges::max(shape) > max_span_bytes) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape),
         ", but needs at least two axes, none negative; give a vector a leading axis of 1");
  }
  static_cast<void>(contiguous_strides(shape));  // Refuses a shape that 64 bits cannot count.
}

std::int64_t formats::group_size_of(const Packing& packing) {
  const std::int64_t fixed = checked_traits_of(packing.format).group_size;
  return packing.group_size.value_or(fixed != 0 ? fixed : 128);
}

ArraySpec scale_array(const Axes& shape, const Quantization& quantization, DType scale_dtype) {
  formats::check_matrix_shape("x", shape);
  const auto& [block, power_of_two, offsets, ragged_axis, is_compact] = quantization;
  Encoding encoding;
  encoding.block = block;
  encoding.scale = Layout{.dtype = scale_dtype};
  check_encoding("result", DType::int8, encoding);
  if (ragged_axis != -1 && (ragged_axis != -2 || !offsets)) {
    fail(ErrorCode::invalid_argument, "ragged_axis is ", ragged_axis,
         offsets ? ", but must be -1 or -2" : ", but there are no offsets; give them, or leave it out");
  }
  if (is_compact && !offsets) {
    fail(ErrorCode::invalid_argument,
         "compact_scales is set, but there are no offsets; give them, or leave it out");
  }

  if (offsets) check_ragged(shape, quantization);
  const auto groups = offsets ? std::optional(offsets->shape[0]) : std::nullopt;
  const auto [blocks, strides] =
      formats::scale_layout(shape, block, groups, ragged_axis, is_compact, scale_dtype);
  const bool is_padded = !offsets && block.rows == 1;
  return spec_of(scale_dtype, blocks, strides,
                 is_padded ? Axes{columns_of(blocks), columns_of(strides)} : blocks);
}

PackedArrays<ArraySpec> packed_arrays(const Axes& shape, DType dtype, const Packing& packing) {
  formats::check_matrix_shape("w", shape);
  require_dtype("w", dtype, floats);
  const FormatTraits format = checked_traits_of(packing.format);
  if (!packing.symmetric && !has_zero_point(format.code)) {
    fail(ErrorCode::invalid_argument, "symmetric is false, but the format ", format.name,
         " has no zero points; use int4 or int8, or leave it true");
  }
  Encoding encoding;
  encoding.storage = Storage::packed;
  encoding.format = packing.format;
  encoding.block = {1, formats::group_size_of(packing)};
  encoding.scale = Layout{.dtype = format.scale != no_dtype ? format.scale : dtype};
  check_encoding("result", DType::uint8, encoding);

  const std::int64_t columns = columns_of(shape);
  const Axes groups = blocks_of(shape, encoding.block);
  PackedArrays<ArraySpec> arrays{aligned_rows(DType::uint8, shape, code_bytes(packing.format, columns)),
                                 column_major(encoding.scale->dtype, groups)};
  if (!packing.symmetric) arrays.zeros = column_major(DType::uint8, groups);
  if (format.has_row_scale) arrays.row_scale = row_major(DType::float32, with_columns(shape, 1));
  return arrays;
}

SparseArrays<ArraySpec> sparse_arrays(const Axes& shape, DType dtype) {
  formats::check_matrix_shape("w", shape);
  require_dtype("w", dtype, floats | eight_bits);
  const std::int64_t columns = columns_of(shape);
  return {aligned_rows(dtype, shape, kept_columns(dtype, columns)),
          aligned_rows(DType::uint8, shape, position_bytes(dtype, columns))};
}

}  // namespace tilemul
