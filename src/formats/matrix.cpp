// Only numbers go into the printed source, never a user's text.
#include "formats/matrix.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"

namespace tilemul::formats {

static_assert(leading_axes == max_batch_axes);

Type type_of(DType dtype) {
  using enum Type;
  constexpr std::array types{float64,       float32,     float16,        bfloat16, int8, int32,
                             float8_e4m3fn, float8_e5m2, float8_e8m0fnu, uint8,    int64};
  return types.at(static_cast<std::size_t>(dtype));
}

Type code_type(PackedFormat format) {
  using enum Type;
  constexpr std::array types{uint4, uint8, float8_e4m3fn, float4_e2m1fn, float4_e2m1fn};
  return types.at(static_cast<std::size_t>(format));
}

Array array_of(const Layout& layout, const void* data) {
  // One struct serves inputs and results. No step writes to an input.
  Array array{static_cast<char*>(const_cast<void*>(data)), layout.row_stride, layout.column_stride};
  std::ranges::copy(layout.batch_strides, array.batch_strides);
  return array;
}

Array transposed(Array array) {
  std::swap(array.row_stride, array.column_stride);
  return array;
}

MatrixFormat format_of(const Layout& layout, const Encoding& encoding) {
  const bool is_packed = encoding.storage == Storage::packed;
  const bool is_sparse = encoding.storage == Storage::sparse;
  return {.arrangement = is_packed   ? Arrangement::packed
                         : is_sparse ? Arrangement::sparse
                                     : Arrangement::plain,
          .element = is_packed ? code_type(encoding.format) : type_of(layout.dtype),
          .scale = encoding.scale ? type_of(encoding.scale->dtype) : Type::none,
          .has_zeros = encoding.zeros.has_value(),
          .has_row_scale = encoding.row_scale.has_value(),
          .has_order = encoding.has_order,
          .transposed = (is_packed || is_sparse) && !encoding.along_k};
}

Matrix matrix_of(Side side, const Layout& layout, const Encoding& encoding, const void* data,
                 const EncodingArguments& parts, std::int64_t lines, std::int64_t k) {
  const bool lies_across_k = format_of(layout, encoding).transposed;
  const bool turns = (side == Side::b) != lies_across_k;
  const auto stored = [turns](const std::optional<Layout>& part, const void* pointer) {
    if (!part) return Array{};
    return turns ? transposed(array_of(*part, pointer)) : array_of(*part, pointer);
  };
  const auto within = [](std::int64_t block, std::int64_t extent) {
    return std::max<std::int64_t>(block == whole_axis ? extent : std::min(block, extent), 1);
  };
  const Block block = turns ? encoding.block.transposed() : encoding.block;
  const std::int64_t rows = lies_across_k ? k : lines;
  const std::int64_t columns = lies_across_k ? lines : k;
  return {.rows = rows,
          .columns = columns,
          .block_rows = within(block.rows, rows),
          .block_columns = within(block.columns, columns),
          .data = encoding.storage == Storage::packed ? in_words(stored(layout, data)) : stored(layout, data),
          .scale = stored(encoding.scale, parts.scale),
          .zeros = stored(encoding.zeros, parts.zeros),
          .row_scale = stored(encoding.row_scale, parts.row_scale),
          .positions = stored(encoding.positions, parts.positions),
          .order = static_cast<const int32*>(parts.order)};
}

Array in_words(Array codes) {
  constexpr int word_bytes = unit_word_bits / 8;
  codes.row_stride /= word_bytes;
  for (int64& stride : codes.batch_strides) stride /= word_bytes;
  return codes;
}

std::string source_of(Type type) { return concat("tilemul::formats::Type{", static_cast<int>(type), '}'); }

std::string source_of(const MatrixFormat& format) {
  const auto [arrangement, element, scale, has_zeros, has_row_scale, has_order, is_transposed] = format;
  return concat("tilemul::formats::MatrixFormat{tilemul::formats::Arrangement{",
                static_cast<int>(arrangement), "}, ", source_of(element), ", ", source_of(scale), ", ",
                join(std::array{has_zeros, has_row_scale, has_order, is_transposed}), '}');
}

}  // namespace tilemul::formats
