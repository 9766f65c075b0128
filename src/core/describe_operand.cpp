// Each part is described as it is stored, so that messages give the caller's own shapes, and is turned last.
#include "core/describe_operand.hpp"

#include <utility>

#include "core/checks.hpp"
#include "core/compact_scales.hpp"
#include "core/shapes.hpp"
#include "core/storage.hpp"

namespace tilemul {
namespace {

Axes compact_shape(const Scaled& scaled, int k_axis, std::int64_t groups) {
  Axes shape = blocks_of(scaled.data.shape, scaled.block);
  const std::int64_t block_extent = k_axis == 1 ? scaled.block.columns : scaled.block.rows;
  shape[k_axis] = skippable_blocks(scaled.data.shape[k_axis], block_extent) + groups;
  return shape;
}

class Describer {
 public:
  Describer(const OperandPlace& place, const OperandFields& fields)
      : place_(place), fields_(fields), encoding_(fields.encoding), parts_(fields.parts) {}

  void describe(const Scaled& scaled) {
    describe_main("data", scaled.data, 0);
    encoding_.block = scaled.block;
    parts_.scale = describe_part("scale", scaled.scale, encoding_.scale.emplace());
    check_encoding(place_.subject, fields_.layout.dtype, encoding_);
    if (!place_.k_groups) {
      check_scale(scaled.scale.shape, scaled.data.shape, scaled.block);
    } else if (const int k_axis = place_.k_is_last ? 1 : 0;
               has_compact_scales(scaled, k_axis, *place_.k_groups)) {
      parts_.scale =
          describe_part("scale", by_group(scaled.scale, k_axis, *place_.k_groups), encoding_.scale.emplace());
    } else {
      check_ragged_scale(scaled);
    }
    forget_huge_blocks(scaled.data.shape);
  }

  void describe(const Packed& packed) {
    const Axes matrix = describe_main("codes", packed.codes, packed.columns);
    encoding_.storage = Storage::packed;
    encoding_.format = packed.format;
    encoding_.block = {1, packed.group_size};
    encoding_.has_order = packed.order.has_value();
    parts_.scale = describe_part("scale", packed.scale, encoding_.scale.emplace());
    if (packed.zeros) parts_.zeros = describe_part("zeros", *packed.zeros, encoding_.zeros.emplace());
    if (packed.row_scale) {
      parts_.row_scale = describe_part("row_scale", *packed.row_scale, encoding_.row_scale.emplace());
    }
    turn(packed.is_transposed);

    require_lines("codes", packed.codes.shape, matrix, code_bytes(packed.format, packed.columns));
    check_scale(packed.scale.shape, matrix, {1, packed.group_size});
    if (packed.zeros && packed.zeros->shape != packed.scale.shape) {
      fail(ErrorCode::invalid_argument, name_of("zeros"), " has shape ", axes_text(packed.zeros->shape),
           ", but must have the scale's, ", axes_text(packed.scale.shape));
    }
    if (const Axes lines = with_columns(matrix, 1);
        packed.row_scale && !broadcasts_to(packed.row_scale->shape, lines)) {
      fail(ErrorCode::invalid_argument, name_of("row_scale"), " has shape ",
           axes_text(packed.row_scale->shape), ", but must broadcast to ", axes_text(lines));
    }
    if (packed.order) describe_order(*packed.order, matrix);
  }

  void describe(const Sparse& sparse) {
    const Axes matrix = describe_main("values", sparse.values, sparse.columns);
    encoding_.storage = Storage::sparse;
    encoding_.block = sparse.block;
    parts_.positions = describe_part("positions", sparse.positions, encoding_.positions.emplace());
    if (sparse.scale) parts_.scale = describe_part("scale", *sparse.scale, encoding_.scale.emplace());
    turn(sparse.is_transposed);

    const DType dtype = sparse.values.dtype;
    require_lines("values", sparse.values.shape, matrix, kept_columns(dtype, sparse.columns));
    require_lines("positions", sparse.positions.shape, matrix, position_bytes(dtype, sparse.columns));
    if (sparse.scale) check_scale(sparse.scale->shape, matrix, sparse.block);
    forget_huge_blocks(sparse.is_transposed ? swap_last_two(matrix) : matrix);
  }

 private:
  [[nodiscard]] ArrayName name_of(const char* part) const { return {place_.subject, part}; }

  const void* describe_part(const char* part, const View& view, Layout& layout) const {
    return describe_view(name_of(part), view, place_.home, {place_.batch_axes}, layout);
  }

  // Returns the shape of the matrix that has `columns` in place of the stored ones.
  Axes describe_main(const char* part, const View& view, std::int64_t columns) const {
    const Axes& shape = view.shape;
    if (shape.size() < 2 || std::ranges::min(shape) < 0) {
      fail(ErrorCode::invalid_argument, name_of(part), " has shape ", axes_text(shape),
           ", but needs at least two axes, none negative; give a vector a leading axis of 1");
    }
    if (columns < 0 || columns > max_span_bytes) {
      fail(ErrorCode::invalid_argument, name_of("columns"), " is ", columns, ", but must be from 0 to ",
           max_span_bytes);
    }
    fields_.data = describe_part(part, view, fields_.layout);
    return with_columns(shape, columns);
  }

  // Orients a Packed or a Sparse as it stands in the product, and checks its format.
  void turn(bool is_transposed) {
    encoding_.along_k = place_.k_is_last != is_transposed;
    if (is_transposed) {
      const auto swap_strides = [](Layout& layout) { std::swap(layout.row_stride, layout.column_stride); };
      swap_strides(fields_.layout);
      for (auto* part : {&encoding_.scale, &encoding_.zeros, &encoding_.row_scale, &encoding_.positions}) {
        if (*part) swap_strides(**part);
      }
      encoding_.block = encoding_.block.transposed();
    }
    check_encoding(place_.subject, fields_.layout.dtype, encoding_, is_transposed);
  }

  void require_lines(const char* part, const Axes& shape, const Axes& matrix, std::int64_t length) const {
    if (const Axes expected = with_columns(matrix, length); shape != expected) {
      fail(ErrorCode::invalid_argument, name_of(part), " has shape ", axes_text(shape),
           ", but a matrix of shape ", axes_text(matrix), " in this format needs ", axes_text(expected));
    }
  }

  // Only the leading axes may broadcast: a scale of (1, n) must not pass for one of (m, n).
  static bool fits(const Axes& scale, const Axes& expected, Block block) {
    if (block == Block{} && has_one_element(scale)) return true;
    return scale.size() >= 2 && broadcasts_to(scale, expected) &&
           std::equal(scale.end() - 2, scale.end(), expected.end() - 2);
  }

  void check_scale(const Axes& scale, const Axes& matrix, Block block) const {
    if (const Axes expected = blocks_of(matrix, block); !fits(scale, expected, block)) {
      fail(ErrorCode::invalid_argument, name_of("scale"), " has shape ", axes_text(scale),
           ", but a matrix of shape ", axes_text(matrix), " in blocks of ",
           axes_text({block.rows, block.columns}), " needs ", axes_text(expected),
           expected.size() > 2 ? ", whose leading axes may be 1 or absent" : "");
    }
  }

  // Blocks restart with each group, so the caller chooses how many a group may have. Unless one block covers
  // a whole group, the group axis must be there: scales made for an ungrouped matrix must not pass.
  void check_ragged_scale(const Scaled& scaled) const {
    const Axes& scale = scaled.scale.shape;
    const Axes blocks = blocks_of(scaled.data.shape, scaled.block);
    Axes expected = {*place_.k_groups, blocks[0], blocks[1]};
    const int k_axis = place_.k_is_last ? 2 : 1;
    const std::int64_t most = std::max<std::int64_t>(expected[k_axis], 1);
    const bool is_whole = (place_.k_is_last ? scaled.block.columns : scaled.block.rows) == whole_axis;
    expected[k_axis] = scale.size() == 3 ? std::clamp<std::int64_t>(scale[k_axis], 1, most) : most;
    if (is_whole ? fits(scale, expected, scaled.block) : scale == expected) return;
    fail(ErrorCode::invalid_argument, name_of("scale"), " has shape ", axes_text(scale),
         ", but in blocks of ", axes_text({scaled.block.rows, scaled.block.columns}),
         " along a ragged K it needs ", axes_text(expected),
         ": the groups come first, and each may have from 1 to ", most,
         " blocks along K. Compact scales have shape ",
         axes_text(compact_shape(scaled, k_axis - 1, *place_.k_groups)));
  }

  void describe_order(const View& order, const Axes& matrix) {
    if (order.dtype != DType::int32) {
      fail(ErrorCode::invalid_type, name_of("order"), " has dtype ", name(order.dtype), "; use int32");
    }
    if (matrix.size() != 2) {
      fail(ErrorCode::invalid_argument, name_of("order"), " is given for a matrix of shape ",
           axes_text(matrix), ", but only one with two axes may have it; pack each matrix by itself");
    }
    parts_.order = checked_data(name_of("order"), order, place_.home);
    if (order.shape != Axes{matrix[1]} || (matrix[1] > 1 && order.strides[0] != 1)) {
      fail(ErrorCode::invalid_argument, name_of("order"), " has shape ", axes_text(order.shape),
           " and strides ", axes_text(order.strides), ", but must be contiguous, of shape ",
           axes_text({matrix[1]}));
    }
  }

  // Back ends may then add a block's extent to an index without overflow.
  void forget_huge_blocks(const Axes& matrix) {
    Block& block = encoding_.block;
    if (block.rows > std::max(max_k, rows_of(matrix))) block.rows = whole_axis;
    if (block.columns > std::max(max_k, columns_of(matrix))) block.columns = whole_axis;
  }

  const OperandPlace& place_;
  const OperandFields& fields_;
  Encoding& encoding_;
  EncodingArguments& parts_;
};

}  // namespace

bool has_compact_scales(const Scaled& scaled, int k_axis, std::int64_t groups) {
  return scaled.scale.shape == compact_shape(scaled, k_axis, groups);
}

void describe_encoded(const Operand& operand, const OperandPlace& place, const OperandFields& fields) {
  Describer describer(place, fields);
  if (const auto* scaled = std::get_if<Scaled>(&operand)) describer.describe(*scaled);
  if (const auto* packed = std::get_if<Packed>(&operand)) describer.describe(*packed);
  if (const auto* sparse = std::get_if<Sparse>(&operand)) describer.describe(*sparse);
}

// It is checked as the a of a product that has no columns.
void check_operand(const char* subject, const Operand& operand) {
  check_device(operand.device());
  if (const auto* view = std::get_if<View>(&operand))
    return check_view(subject, *view, {view->device, subject});
  const Axes shape = operand.shape();
  Problem problem;
  Arguments arguments;
  problem.batch_axes = std::max(shape.size() - 2, 0);
  describe_encoded(operand, {subject, {operand.device(), subject}, problem.batch_axes, true},
                   {problem.a, problem.a_encoding, arguments.a, arguments.a_encoding});
  std::copy_n(shape.begin(), problem.batch_axes, problem.batch_shape.begin());
  problem.m = shape[problem.batch_axes];
  problem.k = shape[problem.batch_axes + 1];
  static_cast<void>(contiguous_strides(shape));  // Refuses a shape that 64 bits cannot count.
  for (ProblemArray array : ProblemArrays(problem)) {
    array.name.subject = subject;
    if (array.has_elements) check_addresses(problem, array);
  }
}

}  // namespace tilemul
