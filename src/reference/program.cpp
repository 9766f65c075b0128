// The shapes of a program's arguments and results, worked out from the case and not asked of the library.
#include "reference/program.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/epilogue_program.hpp"

namespace tilemul::reference {
namespace {

using Kind = EpilogueProgram::Input::Kind;

constexpr std::uint64_t first_seed = 16;  // Past those of the case's other arrays.
constexpr std::int64_t table_rows = 23;

Axes shape_at(const Case& spec, Pairing pairing) {
  Axes shape = spec.product_shape();
  if (spec.splits_product()) shape[shape.size() - 1] /= 2;
  if (pairing) shape[shape.size() - 1] *= 2;
  return shape;
}

Axes without_last(const Axes& shape) { return Axes(std::span(shape.begin(), shape.size() - 1)); }

Axes values_shape(const Case& spec, Extent extent, const Axes& full) {
  switch (extent) {
    case Extent::row:
      return {columns_in(full)};
    case Extent::column:
      return {spec.m, 1};
    case Extent::scalar:
      return {};
    case Extent::matrix:
      return {spec.m, columns_in(full)};
    case Extent::groups:
      if (spec.has_form(Form::ragged_n)) return {spec.groups->count(), spec.m, 1};
      return {spec.groups.value().count(), 1, columns_in(full)};
    default:
      return full;
  }
}

// Rows that no group covers must not be read into any result. Their values are NaN, and their indices lead
// far away.
void spoil_uncovered_rows(const Case& spec, Array& array, int axis, double junk) {
  if (!spec.has_form(Form::ragged_m) || !array.is_whole()) return;
  const std::int64_t covered = std::reduce(spec.groups->sizes.begin(), spec.groups->sizes.end());
  if (covered >= 0 && covered < spec.m)
    set_to(slice(array.values.mutable_view(), axis, covered, spec.m - covered), junk);
}

Array make_index(const Case& spec, const Argument& argument, Source& source) {
  const Axes shape = without_last(spec.product_shape());
  Array index = source.indices({argument.dtype.value_or(DType::int32), argument.storage},
                               element_count(shape), table_rows, spec.wild_indices);
  if (index.is_whole()) index.values.shape = shape;
  index.shape = shape;
  spoil_uncovered_rows(spec, index, -1, -0x1p31);
  return index;
}

Array make_argument(const Case& spec, const EpilogueProgram::Input& input, Fill fill) {
  const Argument& argument = spec.program->arguments.at(input.argument);
  Source source(fill, first_seed + input.argument);
  if (input.kind == Kind::index) return make_index(spec, argument, source);
  const Axes full = shape_at(spec, input.pairing);
  const DType usual = is_float8(spec.result_dtype()) ? DType::bfloat16 : spec.result_dtype();
  const DType dtype = argument.is_out ? spec.outputs()[0].dtype : argument.dtype.value_or(usual);
  if (input.kind == Kind::table) {
    const std::int64_t columns = argument.table_columns != 0 ? argument.table_columns : columns_in(full);
    return source.elements(dtype, {table_rows, columns}, argument.storage);
  }
  const Extent extent = argument.is_out ? Extent::full : argument.extent;
  const Axes shape = values_shape(spec, extent, full);
  if (!argument.values.empty()) {
    std::vector<double> values(static_cast<std::size_t>(element_count(shape)));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = argument.values[i % argument.values.size()];
    return {HostArray(dtype, shape, values), shape, argument.storage};
  }
  Array array = source.elements(dtype, shape, argument.storage);
  if (shape.size() == 2 && !is_integer(dtype)) spoil_uncovered_rows(spec, array, -2, std::nan(""));
  return array;
}

Axes reduced_shape(const Case& spec, const Axes& shape, int axis) {
  if (spec.vectors == Vectors::a) return without_last(shape);
  const bool is_ragged = spec.has_form(axis == -1 ? Form::ragged_n : Form::ragged_m);
  return joined(is_ragged ? Axes{spec.groups->count()} : leading(shape),
                {axis == -1 ? rows_in(shape) : columns_in(shape)});
}

Axes shape_in_blocks(const Axes& shape, Block block) {
  const auto count = [](std::int64_t extent, std::int64_t size) {
    return size == whole_axis ? 1 : divide_up(extent, size);
  };
  return joined(leading(shape), {count(rows_in(shape), block.rows), count(columns_in(shape), block.columns)});
}

}  // namespace

bool Case::splits_product() const {
  return program ? program->epilogue.program()->product.has_value() : is_gated(activation);
}

std::vector<Output> Case::outputs() const {
  if (!program) return {{result_dtype(), out_shape(), out}};
  std::vector<Output> arrays;
  for (const EpilogueProgram::Result& result : program->epilogue.program()->results) {
    const ResultForm& form = result.form;
    const Axes shape = shape_at(*this, result.pairing);
    if (form.is_reduction()) {
      arrays.push_back({dtype == DType::float64 ? dtype : DType::float32,
                        reduced_shape(*this, shape, form.axis), program->lines});
      continue;
    }
    arrays.push_back({form.dtype.value_or(result_dtype()), shape, out});
    if (form.kind == ResultForm::Kind::quantized)
      arrays.push_back({form.scale_dtype, shape_in_blocks(shape, form.block), program->lines});
  }
  return arrays;
}

std::vector<std::optional<Array>> make_arguments(const Case& spec, Fill fill) {
  if (!spec.program) return {};
  std::vector<std::optional<Array>> arrays(spec.program->arguments.size());
  for (const EpilogueProgram::Input& input : spec.program->epilogue.program()->inputs) {
    if (!spec.program->arguments.at(input.argument).number)
      arrays[input.argument] = make_argument(spec, input, fill);
  }
  return arrays;
}

}  // namespace tilemul::reference
