// The core's rules and tables, for Python code that has only shapes and dtypes.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/describe_epilogue.hpp"
#include "core/names.hpp"
#include "epilogue.hpp"
#include "formats/scale_layout.hpp"
#include "module.hpp"

namespace tilemul::python {
namespace {

using namespace nb::literals;
using Shape = std::vector<std::int64_t>;

View without_memory(DType dtype, const Shape& shape = {}) {
  return {nullptr, dtype, Axes(shape), Axes(shape), Device::cpu()};
}

// Of each array that a multiply stores. `epilogue` is a program, or the name of an activation.
std::vector<nb::tuple> shapes_of_results(nb::handle epilogue, const Shape& a, const Shape& b,
                                         const std::optional<Shape>& offsets,
                                         const std::optional<Shape>& counts,
                                         const std::optional<Shape>& rows) {
  const auto indices = [](const std::optional<Shape>& shape) {
    return shape ? std::optional(without_memory(DType::int32, *shape)) : std::nullopt;
  };
  const ProductShape product =
      offsets || counts || rows
          ? product_shape(Axes(a), Axes(b), {indices(offsets), indices(counts), indices(rows)})
          : product_shape(Axes(a), Axes(b));
  if (nb::isinstance<nb::str>(epilogue))
    return {to_tuple(product.axes(parse_activation(to_text({"activation", epilogue}))))};
  std::vector<nb::tuple> shapes;
  std::ranges::transform(output_shapes(product, *program_in(epilogue)), std::back_inserter(shapes), to_tuple);
  return shapes;
}

// `format` is as in torch/_call.py.
Operand typed_operand(nb::handle dtype, std::optional<std::string_view> format, bool has_scale) {
  const View array = without_memory(to_dtype({"dtype", dtype}));
  if (!format) return array;
  if (format == "scaled") return Scaled{array, array, {}};
  if (format == "sparse") return Sparse{0, array, array, has_scale ? std::optional(array) : std::nullopt};
  return Packed{parse_packed_format(*format), 0, 0, array, array};
}

std::string_view dtype_of_result(nb::handle a, nb::handle b) {
  const auto operand = [](nb::handle facts) {
    return typed_operand(facts[0], nb::cast<std::optional<std::string_view>>(facts[1]),
                         nb::cast<bool>(facts[2]));
  };
  return name(result_dtype(operand(a), operand(b)));
}

// An int or a torch.SymInt, with the arithmetic that scale_layout() needs.
struct Size {
  Size(std::int64_t number) : value(nb::int_(number)) {}  // NOLINT(google-explicit-constructor)
  explicit Size(nb::object size) : value(std::move(size)) {}

  nb::object value;
};

Size operator*(const Size& a, const Size& b) { return Size(a.value * b.value); }
Size operator+(const Size& a, const Size& b) { return Size(a.value + b.value); }
Size at_least_one(const Size& size) {
  return Size(nb::module_::import_("torch").attr("sym_max")(size.value, 1));
}
Size block_count(const Size& size, std::int64_t block) {
  return block == whole_axis ? Size(1) : Size((size.value + nb::int_(block - 1)).floor_div(nb::int_(block)));
}
Size round_up(const Size& size, std::int64_t unit) { return block_count(size, unit) * unit; }

// The strides of the elements, and the shape and the strides of the scale.
std::vector<std::vector<nb::object>> quantized_layout(const std::vector<nb::object>& x, nb::handle block,
                                                      nb::handle scale_dtype,
                                                      const std::optional<std::vector<nb::object>>& offsets,
                                                      int ragged_axis, bool compact_scales) {
  Quantization quantization{
      .block = to_block({"block", block}), .ragged_axis = ragged_axis, .compact_scales = compact_scales};
  if (offsets) quantization.offsets = without_memory(DType::int32, Shape(offsets->size(), 1));
  const DType dtype = to_dtype({"scale_dtype", scale_dtype});
  // Refuses bad ranks and options, which scale_layout() takes on trust.
  static_cast<void>(scale_array(Axes(Shape(x.size(), 1)), quantization, dtype));

  const std::vector<Size> shape(x.begin(), x.end());
  const auto groups = offsets ? std::optional(Size(offsets->front())) : std::nullopt;
  const auto [blocks, strides] =
      formats::scale_layout(shape, quantization.block, groups, ragged_axis, compact_scales, dtype);
  std::vector<std::vector<nb::object>> answer;
  for (const std::vector<Size>& sizes : {formats::data_strides(shape, ragged_axis), blocks, strides})
    std::ranges::transform(sizes, std::back_inserter(answer.emplace_back()), &Size::value);
  return answer;
}

}  // namespace

void define_rules(nb::module_& module) {
  module.def("result_shapes", shapes_of_results, "epilogue"_a, "a"_a, "b"_a, "offsets"_a = nb::none(),
             "counts"_a = nb::none(), "rows"_a = nb::none());
  module.def("result_dtype", dtype_of_result);
  module.def("quantized_layout", quantized_layout, "x"_a, "block"_a, "scale_dtype"_a, "offsets"_a.none(),
             "ragged_axis"_a, "compact_scales"_a);
  module.def("code_bits", [](std::string_view format) { return code_bits(parse_packed_format(format)); });
  nb::list all;
  nb::list gated;
  for (const std::string_view each : activation_names().subspan(1)) {  // The first is "none".
    all.append(each);
    if (is_gated(parse_activation(each))) gated.append(each);
  }
  module.attr("activations") = nb::tuple(all);
  module.attr("gated_activations") = nb::tuple(gated);
}

}  // namespace tilemul::python
