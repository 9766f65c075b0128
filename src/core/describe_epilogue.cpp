// Arguments broadcast against the product, or against what split() or join() makes of it.
#include "core/describe_epilogue.hpp"

#include "core/epilogue_program.hpp"
#include "core/pairing.hpp"
#include "core/storage.hpp"

namespace tilemul {
namespace {

using Form = Grouping::Form;
using Input = EpilogueProgram::Input;

// The product's shape, with as many columns as a value of this pairing has.
ProductShape widened(ProductShape shape, const EpilogueProgram& program, Pairing pairing) {
  if (program.product && shape.n % 2 != 0) {
    fail(ErrorCode::invalid_argument, "the epilogue splits the product, but it has ", shape.n,
         " columns; the number must be even");
  }
  if ((pairing || program.product) && (!shape.has_columns || shape.form == Form::ragged_n)) {
    fail(ErrorCode::invalid_argument, "the epilogue splits or joins columns, but ",
         shape.has_columns ? "the offsets divide them" : "b is a vector, so the product has none");
  }
  if (program.product) shape.n /= 2;
  if (pairing && __builtin_mul_overflow(shape.n, 2, &shape.n))
    fail(ErrorCode::invalid_argument, "the product has too many columns to join");
  return shape;
}

// As ProductShape::axes(), but a ragged result too has the axis of its groups.
Axes axes_with_groups(const ProductShape& shape) {
  ProductShape batched = shape;
  batched.form.reset();
  return batched.axes();
}

// Along a ragged axis, each group is reduced by itself.
ProductShape reduced(ProductShape shape, int axis) {
  bool& has_axis = axis == -1 ? shape.has_columns : shape.has_rows;
  if (!has_axis || !shape.has_columns) {
    fail(ErrorCode::invalid_argument, "the epilogue reduces along axis ", axis, ", but ",
         shape.has_columns ? "a" : "b", " is a vector; pass it as a matrix");
  }
  has_axis = false;
  if (shape.form == (axis == -1 ? Form::ragged_n : Form::ragged_m)) shape.form.reset();
  return shape;
}

ProductShape in_blocks(ProductShape shape, Block block) {
  if (!shape.has_rows || !shape.has_columns) {
    fail(ErrorCode::invalid_argument, "the epilogue quantises, but ", shape.has_rows ? "b" : "a",
         " is a vector; pass it as a matrix");
  }
  shape.m = block_count(shape.m, block.rows);
  shape.n = block_count(shape.n, block.columns);
  return shape;
}

// Calls visit(shape, pairing) for each array that the program stores.
template <class Visit>
void for_each_output(const ProductShape& product, const EpilogueProgram& program, Visit visit) {
  for (const EpilogueProgram::Result& result : program.results) {
    const ProductShape shape = widened(product, program, result.pairing);
    const ResultForm& form = result.form;
    visit(form.is_reduction() ? reduced(shape, form.axis) : shape,
          form.axis == -1 ? std::nullopt : result.pairing);
    if (form.kind == ResultForm::Kind::quantized) visit(in_blocks(shape, form.block), std::nullopt);
  }
}

const void* describe_values(const char* name, const View& view, const ProductShape& shape, Home home,
                            Layout& layout) {
  if (const Axes axes = axes_with_groups(shape); !broadcasts_to(view.shape, axes)) {
    fail(ErrorCode::invalid_argument, name, " has shape ", axes_text(view.shape),
         ", which does not broadcast to ", axes_text(shape.axes()),
         ", the shape of the values that the epilogue combines it with; ",
         shape.form ? concat("to give each group its own, use three axes, such as ",
                             axes_text({shape.batch[0], 1, shape.n}))
                    : concat("an array with a value for each row has shape ", axes_text({shape.m, 1})));
  }
  return describe_view(name, view, home, roles_of(shape), layout);
}

const void* describe_index(const char* name, const View& view, const ProductShape& shape, Home home,
                           Layout& layout) {
  ProductShape rows = shape;
  rows.n = 1;
  rows.has_columns = shape.has_columns && view.shape.size() == shape.axes().size();
  if (!broadcasts_to(view.shape, rows.axes())) {
    rows.has_columns = false;
    fail(ErrorCode::invalid_argument, name, " has shape ", axes_text(view.shape), ", but must be ",
         axes_text(rows.axes()), ": a row of the table for each row of the product");
  }
  return describe_view(name, view, home, roles_of(rows), layout);
}

const void* describe_table(const char* name, const View& view, const ProductShape& shape, bool is_paired,
                           Home home, EpilogueArray& array) {
  const bool is_matrix = view.shape.size() == 2 && view.shape[0] > 0 && view.shape[1] > 0;
  if (!is_matrix || (is_paired ? shape.n != view.shape[1] : shape.n % view.shape[1] != 0)) {
    fail(ErrorCode::invalid_argument, name, " has shape ", axes_text(view.shape),
         ", but as a table it needs two axes, at least one row, and a number of columns that ",
         is_paired ? "is " : "divides ", shape.n);
  }
  array.table_rows = view.shape[0];
  array.table_columns = view.shape[1] / (is_paired ? 2 : 1);
  return describe_view(name, view, home, {}, *array.layout);
}

void describe_inputs(Description& description, const ProductShape& product, const EpilogueCall& call,
                     Home home) {
  const EpilogueProgram& program = *call.program;
  if (call.arguments.size() != program.names.size()) {
    fail(ErrorCode::invalid_argument, "the epilogue takes ", program.names.size(), " arguments, but has ",
         call.arguments.size());
  }
  description.arguments.epilogue.resize(call.arguments.size());
  for (const Input& input : program.inputs) {
    const char* const name = program.names[input.argument].c_str();
    ScalarArgument& value = description.arguments.epilogue[input.argument];
    EpilogueArray& array = description.problem.epilogue->inputs.emplace_back();
    array.slot = slot_arguments + static_cast<int>(input.argument);
    const auto* const view = std::get_if<View>(&call.arguments[input.argument]);
    if (view == nullptr) {
      if (input.kind != Input::Kind::values)
        fail(ErrorCode::invalid_type, name, " is a number, but take() needs an array");
      value.number = std::get<double>(call.arguments[input.argument]);
      continue;
    }
    const ProductShape shape = widened(product, program, input.pairing);
    Layout& layout = array.layout.emplace();
    value.array = input.kind == Input::Kind::values ? describe_values(name, *view, shape, home, layout)
                  : input.kind == Input::Kind::index
                      ? describe_index(name, *view, shape, home, layout)
                      : describe_table(name, *view, shape, input.pairing.has_value(), home, array);
    if (input.pairing) pair_columns(layout, shape.n / 2, *input.pairing);
  }
}

void refuse_keywords(const Description& description, const Options& options) {
  const auto is_one = [](const Scalar& scalar) {
    return std::holds_alternative<double>(scalar) && std::get<double>(scalar) == 1;
  };
  const auto& grouping = description.problem.grouping;
  for (const auto& [keyword, is_given] : {std::pair("bias", options.bias.has_value()),
                                          {"c", options.c.has_value()},
                                          {"alpha", !is_one(options.alpha)},
                                          {"beta", options.beta.has_value()},
                                          {"activation", options.activation != Activation::none},
                                          {"gate_layout", options.gate_layout != GateLayout::halves},
                                          {"out_scale", !is_one(options.out_scale)},
                                          {"row_weights", grouping && grouping->row_weights}}) {
    if (is_given) {
      fail(ErrorCode::invalid_argument, "both epilogue and ", keyword,
           " are given; write its work into the epilogue");
    }
  }
}

}  // namespace

std::vector<Axes> output_shapes(const ProductShape& shape, const EpilogueProgram& program) {
  std::vector<Axes> shapes;
  for_each_output(shape, program,
                  [&](const ProductShape& output, Pairing) { shapes.push_back(output.axes()); });
  return shapes;
}

void describe_epilogue(Description& description, const ProductShape& shape, const MutableView& out,
                       const Options& options, Home home) {
  const EpilogueCall& call = *options.epilogue;
  if (!call.program)
    fail(ErrorCode::invalid_argument, "epilogue has no program; make it by calling an Epilogue");
  const EpilogueProgram& program = *call.program;
  refuse_keywords(description, options);
  if (options.results.size() + 1 != program.output_count()) {
    fail(ErrorCode::invalid_argument, "the epilogue stores ", program.output_count(),
         " arrays, but out and results are ", options.results.size() + 1,
         "; a quantised result takes two, its data and its scales");
  }
  Problem& problem = description.problem;
  problem.epilogue.emplace().program = call.program;
  describe_inputs(description, shape, call, home);

  std::vector<EpilogueArray>& outputs = problem.epilogue->outputs;
  for_each_output(shape, program, [&](const ProductShape& output, Pairing pairing) {
    const std::size_t index = outputs.size();
    const MutableView& view = index == 0 ? out : options.results[index - 1];
    if (view.shape != output.axes()) {
      fail(ErrorCode::invalid_argument, output_name(index), " has shape ", axes_text(view.shape),
           ", but must have that of the epilogue's result, ", axes_text(output.axes()));
    }
    Layout layout;
    void* const data = describe_view(output_name(index), view, home, roles_of(output), layout);
    if (pairing) pair_columns(layout, output.n / 2, *pairing);
    outputs.push_back({output_slot(index), layout});
    (index == 0 ? description.arguments.out : description.arguments.results.emplace_back()) = data;
  });
  problem.out = *outputs[0].layout;
  problem.gate_layout = program.product.value_or(GateLayout::halves);
}

std::vector<Axes> result_shapes(const Axes& a, const Axes& b, const Epilogue& epilogue) {
  return output_shapes(product_shape(a, b), *epilogue.program());
}

std::vector<Axes> result_shapes(const Axes& a, const Axes& b, const Groups& groups,
                                const Epilogue& epilogue) {
  return output_shapes(product_shape(a, b, groups), *epilogue.program());
}

}  // namespace tilemul
