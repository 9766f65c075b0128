// The builder, the presets and the derivatives, for _epilogue.py, ops.py and the PyTorch layer. Values cross
// as capsules, which unlike a class's instances may outlive the module without a complaint at exit.
#include "epilogue.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arguments.hpp"
#include "core/text.hpp"
#include "epilogue/derivative.hpp"
#include "epilogue/expression.hpp"
#include "epilogue/presets.hpp"
#include "epilogue/serialization.hpp"
#include "epilogue/text.hpp"
#include "module.hpp"

namespace tilemul::python {
namespace {

using namespace nb::literals;
using Program = std::shared_ptr<const EpilogueProgram>;

template <class T>
constexpr const char* capsule_name = "tilemul.Program";
template <>
constexpr const char* capsule_name<EpilogueResult> = "tilemul.Expression";

template <class T>
nb::capsule wrap(T value) {
  return {new T(std::move(value)), capsule_name<T>,
          [](void* held) noexcept { delete static_cast<T*>(held); }};
}

template <class T>
const T& unwrap(nb::handle capsule) {
  const void* held = PyCapsule_GetPointer(capsule.ptr(), capsule_name<T>);
  if (held == nullptr) throw nb::python_error();
  return *static_cast<const T*>(held);
}

nb::capsule wrap_value(const EpilogueResult& value) { return wrap(value); }
nb::capsule wrap_program(EpilogueProgram program) {
  return wrap(std::make_shared<const EpilogueProgram>(std::move(program)));
}
const Expression& expression_in(nb::handle capsule) { return unwrap<EpilogueResult>(capsule).value; }
GateLayout to_layout(nb::handle layout) { return parse_gate_layout(to_text({"layout", layout})); }

nb::capsule apply_named(std::string_view operation, const std::vector<nb::handle>& operands,
                        double constant) {
  const auto* row = std::ranges::find(operation_table, operation, &OperationRow::name);
  if (row == operation_table.end() || row->operands != std::ssize(operands) || operation == "input")
    fail(ErrorCode::invalid_argument, "there is no operation ", operation, " of ", operands.size(),
         " operands");
  if (operation == "accumulator") return wrap_value(Expression::accumulator());
  std::vector<Expression> expressions;
  std::ranges::transform(operands, std::back_inserter(expressions), expression_in);
  return wrap_value(
      apply(static_cast<Operation>(row - operation_table.data()), std::move(expressions), constant));
}

void define_builder(nb::module_& module) {
  using nb::handle;
  module.def("apply", apply_named);
  module.def("argument", [](std::size_t index) { return wrap_value(Expression::argument(index)); });
  module.def("take", [](handle table, handle index) {
    return wrap_value(ops::take(expression_in(table), expression_in(index)));
  });
  module.def(
      "split",
      [](handle x, handle layout) {
        const auto [first, second] = ops::split(expression_in(x), to_layout(layout));
        return nb::make_tuple(wrap_value(first), wrap_value(second));
      },
      "x"_a, "layout"_a.none());
  module.def(
      "join",
      [](handle first, handle second, handle layout) {
        return wrap_value(ops::join(expression_in(first), expression_in(second), to_layout(layout)));
      },
      "first"_a, "second"_a, "layout"_a.none());
  for (const auto& [function, reduce] :
       {std::pair("sum", &ops::sum), {"max", &ops::max}, {"logsumexp", &ops::logsumexp}}) {
    module.def(
        function,
        [reduction = reduce](handle x, handle axis) {
          const std::int64_t place =
              std::clamp<std::int64_t>(to_integer({"axis", axis}), INT32_MIN, INT32_MAX);
          return wrap_value(reduction(expression_in(x), static_cast<int>(place)));
        },
        "x"_a, "axis"_a.none());
  }
  module.def(
      "cast",
      [](handle x, handle dtype) {
        return wrap_value(ops::cast(expression_in(x), to_dtype({"dtype", dtype})));
      },
      "x"_a, "dtype"_a.none());
  module.def(
      "quantize_result",
      [](handle x, handle dtype, handle block, handle scale_dtype, handle power_of_two) {
        return wrap_value(ops::quantize(expression_in(x), to_dtype({"dtype", dtype}),
                                        to_block({"block", block}), to_dtype({"scale_dtype", scale_dtype}),
                                        to_flag({"power_of_two", power_of_two})));
      },
      "x"_a, "dtype"_a.none(), "block"_a.none(), "scale_dtype"_a.none(), "power_of_two"_a.none());
  module.def("lower", [](const std::vector<handle>& values, std::vector<std::string> names) {
    Results results;
    std::ranges::transform(values, std::back_inserter(results), unwrap<EpilogueResult>);
    return wrap(Epilogue(results, std::move(names)).program());
  });
}

// `given` names the keywords besides the activation.
nb::capsule preset(bool on_gpu, std::string_view activation, std::string_view gate_layout,
                   const std::vector<std::string>& given) {
  Problem problem;
  problem.device = on_gpu ? Device::cuda() : Device::cpu();
  problem.activation = parse_activation(activation);
  problem.gate_layout = parse_gate_layout(gate_layout);
  for (const std::string& keyword : given) {
    if (keyword == "bias") problem.bias = Layout{};
    if (keyword == "c") problem.c = Layout{};
    if (keyword == "alpha") problem.alpha.kind = ScalarForm::Kind::number;
    if (keyword == "out_scale") problem.out_scale.kind = ScalarForm::Kind::number;
    if (keyword == "row_weights")
      problem.grouping = Grouping{.offsets = {}, .rows = {}, .row_weights = Layout{}};
  }
  return wrap(epilogue_of(problem).program);
}

template <class Enum>
nb::object name_or_none(const std::optional<Enum>& value) {
  return value ? nb::object(to_str(name(*value))) : nb::none();
}

// The fields of _program.py's Program, as plain values.
nb::tuple fields_of(nb::handle capsule) {
  constexpr std::array input_kinds{"values", "table", "index"};
  constexpr std::array result_kinds{"matrix", "sum", "max", "logsumexp", "quantized"};
  const EpilogueProgram& program = *unwrap<Program>(capsule);
  nb::list instructions;
  nb::list inputs;
  nb::list results;
  for (const auto& [operation, operands, input, half, constant] : program.instructions) {
    const std::vector used(operands.begin(), operands.begin() + row_of(operation).operands);
    instructions.append(nb::make_tuple(row_of(operation).name, used, input, half, constant));
  }
  for (const auto& [argument, kind, pairing, index] : program.inputs)
    inputs.append(nb::make_tuple(argument, input_kinds.at(static_cast<std::size_t>(kind)),
                                 name_or_none(pairing), index));
  for (const auto& [form, pairing, values, output] : program.results) {
    results.append(nb::make_tuple(result_kinds.at(static_cast<std::size_t>(form.kind)), form.axis,
                                  name_or_none(pairing), values, name_or_none(form.dtype),
                                  nb::make_tuple(form.block.rows, form.block.columns),
                                  name(form.scale_dtype)));
  }
  return nb::make_tuple(program.names, name_or_none(program.product), instructions, inputs, results);
}

// `request` is a Request of torch/_derivative.py.
GradientRequest to_request(nb::handle request) {
  const auto flags = [&](const char* field) { return nb::cast<std::vector<bool>>(request.attr(field)); };
  return {nb::cast<bool>(request.attr("of_product")),
          nb::cast<std::vector<std::optional<int>>>(request.attr("of_arguments")), flags("is_scalar"),
          flags("has_gradient"), flags("is_stored")};
}

nb::capsule with_result(EpilogueProgram program, const EpilogueProgram::Result& result) {
  if (program.results.size() == Epilogue::max_results) {
    fail(ErrorCode::unsupported,
         "the epilogue's gradient needs another result, but it would then have more than ",
         Epilogue::max_results, "; return fewer, or call it under torch.no_grad()");
  }
  program.results.push_back(result);
  return wrap_program(std::move(program));
}

void define_gradients(nb::module_& module) {
  module.def("storing_values", [](nb::handle capsule, std::size_t reduction, nb::handle dtype) {
    const EpilogueProgram& program = *unwrap<Program>(capsule);
    const EpilogueProgram::Result& result = program.results.at(reduction);
    return with_result(
        program,
        {{.dtype = to_dtype({"dtype", dtype})}, result.pairing, result.values, program.output_count()});
  });
  module.def("keeping", [](nb::handle capsule, nb::handle request, nb::handle dtype) -> nb::object {
    const EpilogueProgram& program = *unwrap<Program>(capsule);
    const auto kept = result_to_keep(program, to_request(request), to_dtype({"dtype", dtype}));
    return kept ? nb::object(with_result(program, *kept)) : nb::none();
  });
  module.def("differentiate", [](nb::handle capsule, nb::handle request) {
    constexpr std::array kinds{"argument", "result", "gradient"};
    const Derivative derivative = differentiate(*unwrap<Program>(capsule), to_request(request));
    nb::list sources;
    nb::list terms;
    for (const auto& [kind, index] : derivative.sources)
      sources.append(nb::make_tuple(kinds.at(static_cast<std::size_t>(kind)), index));
    for (const auto& [input, result] : derivative.terms) terms.append(nb::make_tuple(input, result));
    return nb::make_tuple(wrap_program(derivative.program), sources, terms, derivative.factor,
                          derivative.fits_a_kernel());
  });
}

}  // namespace

const std::shared_ptr<const EpilogueProgram>& program_in(nb::handle capsule) {
  return unwrap<Program>(capsule);
}

GivenEpilogue::GivenEpilogue(nb::handle given) {
  static nb::handle unpack;  // Not initialised in place: an import may let another thread in.
  if (!unpack.is_valid()) unpack = nb::getattr(nb::module_::import_("tilemul._epilogue"), "unpack").release();
  const nb::tuple parts(unpack(given));
  program = program_in(parts[0]);
  arguments = nb::tuple(parts[1]);
  returns_tuple = nb::cast<bool>(parts[2]);
  if (arguments.size() != program->names.size()) {
    fail(ErrorCode::invalid_argument, "the epilogue takes ", program->names.size(), " arguments, but has ",
         arguments.size());
  }
}

void define_epilogues(nb::module_& module) {
  nb::module_ programs = module.def_submodule("programs");
  define_builder(programs);
  define_gradients(programs);
  programs.def("preset", preset);
  programs.def("fields", fields_of);
  programs.def("text", [](nb::handle capsule) { return program_text(*program_in(capsule)).substr(1); });
  programs.def("serialize", [](nb::handle capsule) { return serialize(*program_in(capsule)); });
  programs.def("deserialize", [](std::string_view code, const std::vector<std::string>& names) {
    EpilogueProgram program = deserialize(code);
    if (names.size() == program.names.size()) program.names = names;
    return wrap_program(std::move(program));
  });
}

}  // namespace tilemul::python
