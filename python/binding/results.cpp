// A quantised result is a Scaled, whose arrays lie as those of quantize() do.
#include "results.hpp"

#include "arguments.hpp"
#include "core/text.hpp"

namespace tilemul::python {
namespace {

bool is_quantized(const EpilogueProgram::Result& result) {
  return result.form.kind == ResultForm::Kind::quantized;
}

}  // namespace

std::vector<ArraySpec> result_arrays(const EpilogueProgram& program, const std::vector<Axes>& shapes,
                                     ResultTypes types) {
  std::vector<ArraySpec> specs;
  for (const EpilogueProgram::Result& result : program.results) {
    const ResultForm& form = result.form;
    const Axes& shape = shapes[result.output];
    specs.push_back({.dtype = form.is_reduction() ? types.real : form.dtype.value_or(types.usual),
                     .shape = shape,
                     .strides = contiguous_strides(shape),
                     .bytes = 0});
    if (is_quantized(result))
      specs.push_back(scale_array(shape, {form.block, form.power_of_two}, form.scale_dtype));
  }
  return specs;
}

nb::object pack_results(const GivenEpilogue& epilogue, const std::vector<nb::object>& arrays) {
  nb::list results;
  for (const EpilogueProgram::Result& result : epilogue.program->results) {
    const nb::object& array = arrays[result.output];
    const auto [rows, columns] = result.form.block;
    results.append(is_quantized(result)
                       ? scaled_class()(array, arrays[result.output + 1], nb::make_tuple(rows, columns))
                       : array);
  }
  return epilogue.returns_tuple ? nb::object(nb::tuple(results)) : nb::object(results[0]);
}

std::vector<nb::object> unpack_results(const GivenEpilogue& epilogue, nb::handle out) {
  const std::vector<EpilogueProgram::Result>& results = epilogue.program->results;
  if (epilogue.returns_tuple && (!PyTuple_Check(out.ptr()) || nb::len(out) != results.size()))
    refuse_type({"out", out},
                concat("a tuple of ", results.size(), ", with an entry for each of the epilogue's results"));
  std::vector<nb::object> arrays;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const nb::object entry = epilogue.returns_tuple ? nb::object(out[i]) : nb::borrow(out);
    if (!is_quantized(results[i])) {
      arrays.push_back(entry);
      continue;
    }
    const Block block = results[i].form.block;
    if (!nb::isinstance(entry, scaled_class()) || to_block({"block", nb::getattr(entry, "block")}) != block) {
      refuse_type({epilogue.returns_tuple ? concat("out[", i, ']').c_str() : "out", entry},
                  concat("a Scaled with the epilogue's block, ", axes_text({block.rows, block.columns})));
    }
    arrays.push_back(entry.attr("data"));
    arrays.push_back(entry.attr("scale"));
  }
  return arrays;
}

}  // namespace tilemul::python
