// The multiplies.
#include "c/arguments.hpp"
#include "c/context.hpp"
#include "c/epilogue.hpp"
#include "core/epilogue_program.hpp"
#include "tilemul/matmul.hpp"
#include "tilemul/plan.hpp"

namespace tilemul::c {
namespace {

std::optional<Scalar> to_scalar(Name name, const tilemul_scalar& scalar, Device device) {
  if (scalar.is_number == 0) {
    if (scalar.number != 0) refuse(name.text(), " has a number, but is_number is 0; set it to 1");
    if (is_absent(scalar.array)) return std::nullopt;
    return View(to_view(name, &scalar.array, device));
  }
  if (!is_absent(scalar.array)) refuse(name.text(), " has both a number and an array; give one");
  return scalar.number;
}

// With no default, since a beta that was meant to be 0 could not be told from one that was left out.
std::optional<double> beta_of(const tilemul_options& options, Device device) {
  const std::optional<Scalar> beta = to_scalar("options.beta", options.beta, device);
  if (beta && std::holds_alternative<double>(*beta)) return std::get<double>(*beta);
  if (beta) refuse("options.beta is an array, but must be a number");
  if (!is_absent(options.c))
    refuse("options.c is given, but options.beta is not; set its is_number and number");
  return std::nullopt;
}

std::optional<bool> to_permission(Name name, tilemul_permission permission) {
  return choice(name, permission, std::array<std::optional<bool>, 3>{std::nullopt, true, false});
}

std::optional<EpilogueCall> epilogue_of(const tilemul_options& options, Device device) {
  if (options.epilogue == nullptr) {
    if (options.argument_count != 0) refuse("options.arguments are given, but options.epilogue is NULL");
    return std::nullopt;
  }
  EpilogueCall call{options.epilogue->recorded.program(), {}};
  if (const std::size_t count = call.program->names.size(); options.argument_count != count)
    refuse("options.argument_count is ", options.argument_count, ", but must be the epilogue's, ", count);
  if (const std::size_t count = call.program->output_count() - 1; options.result_count != count) {
    refuse("options.result_count is ", options.result_count, ", but must be ", count,
           ", the arrays that the epilogue stores after out; a quantised result takes two");
  }
  for (const tilemul_scalar& each : listed("options.arguments", options.arguments, options.argument_count)) {
    const std::optional<Scalar> argument = to_scalar("an entry of options.arguments", each, device);
    if (!argument) refuse("options.arguments[", call.arguments.size(), "] has neither a number nor an array");
    call.arguments.push_back(*argument);
  }
  return call;
}

Options to_options(const tilemul_options* pointer, Device device) {
  if (pointer == nullptr) return {};
  const tilemul_options& given = sized("options", pointer);
  check_reserved(given.reserved);
  Options options{.bias = to_optional("options.bias", &given.bias, device),
                  .c = to_optional("options.c", &given.c, device),
                  .alpha = to_scalar("options.alpha", given.alpha, device).value_or(1.0),
                  .beta = beta_of(given, device),
                  .activation = to_activation(given.activation, Activation::none),
                  .gate_layout = to_gate_layout("options.gate_layout", given.gate_layout),
                  .out_scale = to_scalar("options.out_scale", given.out_scale, device).value_or(1.0),
                  .reduction = to_reduction(given.reduction),
                  .tf32 = to_permission("options.tf32", given.tf32),
                  .fast_accum = to_permission("options.fast_accum", given.fast_accum),
                  .kernel = given.kernel != nullptr ? given.kernel : "",
                  .epilogue = epilogue_of(given, device)};
  for (const tilemul_array& result : listed("options.results", given.results, given.result_count))
    options.results.push_back(to_view("an entry of options.results", &result, device));
  return options;
}

Groups to_groups(const tilemul_groups* pointer, Device device) {
  const tilemul_groups& groups = sized("groups", pointer);
  return {.offsets = to_optional("groups.offsets", &groups.offsets, device),
          .counts = to_optional("groups.counts", &groups.counts, device),
          .rows = to_optional("groups.rows", &groups.rows, device),
          .row_weights = to_optional("groups.row_weights", &groups.row_weights, device)};
}

Multiply to_multiply(const tilemul_multiply& multiply, Device device) {
  return {to_operand("a", multiply.a, device), to_operand("b", multiply.b, device),
          to_view("out", multiply.out, device), to_options(multiply.options, device)};
}

// What `read` makes of each.
template <class Read>
auto read_list(const tilemul_multiply* multiplies, std::size_t count, const Read& read) {
  std::vector<decltype(read(*multiplies))> list;
  for (const tilemul_multiply& multiply : listed("multiplies", multiplies, count)) {
    try {
      list.push_back(read(multiply));
    } catch (const Error& error) {
      fail(error.code(), "multiply ", list.size(), " of the list: ", error.what());
    }
  }
  return list;
}

}  // namespace
}  // namespace tilemul::c

using namespace tilemul;
using namespace tilemul::c;

tilemul_status tilemul_matmul(tilemul_context* context, const tilemul_operand* a, const tilemul_operand* b,
                              const tilemul_array* out, const tilemul_options* options) {
  return run(context, [&](Device device, Stream stream) {
    matmul(to_operand("a", a, device), to_operand("b", b, device), to_view("out", out, device),
           to_options(options, device), stream);
  });
}

tilemul_status tilemul_linear(tilemul_context* context, const tilemul_operand* x, const tilemul_operand* w,
                              const tilemul_array* out, const tilemul_options* options) {
  return run(context, [&](Device device, Stream stream) {
    linear(to_operand("x", x, device), to_operand("w", w, device), to_view("out", out, device),
           to_options(options, device), stream);
  });
}

tilemul_status tilemul_grouped_matmul(tilemul_context* context, const tilemul_operand* a,
                                      const tilemul_operand* b, const tilemul_groups* groups,
                                      const tilemul_array* out, const tilemul_options* options) {
  return run(context, [&](Device device, Stream stream) {
    grouped_matmul(to_operand("a", a, device), to_operand("b", b, device), to_groups(groups, device),
                   to_view("out", out, device), to_options(options, device), stream);
  });
}

tilemul_status tilemul_grouped_linear(tilemul_context* context, const tilemul_operand* x,
                                      const tilemul_operand* w, const tilemul_groups* groups,
                                      const tilemul_array* out, const tilemul_options* options) {
  return run(context, [&](Device device, Stream stream) {
    grouped_linear(to_operand("x", x, device), to_operand("w", w, device), to_groups(groups, device),
                   to_view("out", out, device), to_options(options, device), stream);
  });
}

tilemul_status tilemul_matmul_many(tilemul_context* context, const tilemul_multiply* multiplies,
                                   size_t count) {
  return run(context, [&](Device device, Stream stream) {
    const auto read = [device](const tilemul_multiply& multiply) {
      if (multiply.groups != nullptr) refuse("it has groups; give it to tilemul_grouped_matmul()");
      return to_multiply(multiply, device);
    };
    matmul_many(read_list(multiplies, count, read), stream);
  });
}

tilemul_status tilemul_explain(tilemul_context* context, const tilemul_multiply* multiply,
                               const char** text) {
  return guarded(context, [&] {
    const char*& result = required("text", text);
    const Device device = device_of(*context);
    const auto [a, b, out, options] = to_multiply(required("multiply", multiply), device);
    const Explanation explanation = multiply->groups != nullptr
                                        ? explain(a, b, to_groups(multiply->groups, device), out, options)
                                        : explain(a, b, out, options);
    result = context->text.assign(to_string(explanation)).c_str();
  });
}

tilemul_status tilemul_prepare(tilemul_context* context, const tilemul_multiply* multiplies, size_t count) {
  return run(context, [&](Device device, Stream /*stream*/) {
    prepare(read_list(multiplies, count, [device](const tilemul_multiply& multiply) {
      const auto [a, b, out, options] = to_multiply(multiply, device);
      if (multiply.groups == nullptr) return describe(a, b, out, options);
      return describe(a, b, to_groups(multiply.groups, device), out, options);
    }));
  });
}
