// From views to a Problem. This runs on every call, so it formats nothing unless it fails, and allocates
// only for an epilogue program.
#include <algorithm>

#include "core/checks.hpp"
#include "core/describe_epilogue.hpp"
#include "core/describe_operand.hpp"
#include "core/pairing.hpp"
#include "core/shapes.hpp"

namespace tilemul {
namespace {

using Form = Grouping::Form;

const void* describe_addend(const char* subject, const View& view, const ProductShape& shape, Home home,
                            Layout& layout) {
  if (const Axes product = shape.axes(); !broadcasts_to(view.shape, product)) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(view.shape),
         ", which does not broadcast to ", axes_text(product),
         ", the shape of a @ b; counted from the last, each extent must be the same or 1");
  }
  return describe_view(subject, view, home, roles_of(shape), layout);
}

const void* describe_group_bias(const View& bias, const ProductShape& shape, Home home, Layout& layout) {
  // One axis broadcasts against the product, as in any multiply. Two give each group a line of its own.
  const bool is_ragged_n = shape.form == Form::ragged_n;
  const bool along_rows = is_ragged_n && bias.shape.size() > 1;
  if (!broadcasts_to(bias.shape, {shape.batch[0], along_rows ? shape.m : shape.n})) {
    fail(ErrorCode::invalid_argument, "bias has shape ", axes_text(bias.shape), ", but must be ",
         axes_text({shape.batch[0], is_ragged_n ? shape.m : shape.n}), " with a line for each group, ",
         is_ragged_n ? concat(axes_text({1, shape.m}), " with one line for all, ") : "", "or ",
         axes_text({shape.n}), " along the product's columns; pass anything else as c");
  }
  return describe_view("bias", bias, home, {1, along_rows, !along_rows}, layout);
}

ScalarArgument describe_scalar(const char* subject, const Scalar& scalar, Home home, ScalarForm& form) {
  if (const double* number = std::get_if<double>(&scalar)) {
    form.kind = *number == 1 ? ScalarForm::Kind::one : ScalarForm::Kind::number;
    return {.number = *number};
  }
  const View& view = std::get<View>(scalar);
  if (!has_one_element(view.shape)) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(view.shape),
         ", but must be a number or an array of one element");
  }
  form = {ScalarForm::Kind::array, view.dtype};
  return {.array = checked_data(subject, view, home)};
}

void describe_gating(Problem& problem) {
  const GateLayout gate_layout = problem.gate_layout;
  if (!problem.is_paired()) return check_gate_layout(gate_layout, problem.activation);
  problem.n /= 2;
  if (problem.b_encoding.storage == Storage::plain) pair_columns(problem.b, problem.n, gate_layout);
  if (problem.c) pair_columns(*problem.c, problem.n, gate_layout);
  if (problem.bias) pair_columns(*problem.bias, problem.n, gate_layout);
}

void describe_operand(const Operand& operand, const OperandPlace& place, AxisRoles roles,
                      const OperandFields& fields) {
  if (const auto* view = std::get_if<View>(&operand)) {
    fields.data = describe_view(place.subject, *view, place.home, roles, fields.layout);
  } else {
    describe_encoded(operand, place, fields);
  }
}

void describe_product(Description& description, const ProductShape& shape, const Operand& a, const Operand& b,
                      Home home) {
  Problem& problem = description.problem;
  Arguments& arguments = description.arguments;
  problem.m = shape.m;
  problem.n = shape.n;
  problem.k = shape.k;
  const int batch_axes = problem.batch_axes = shape.batch.size();
  std::ranges::copy(shape.batch, problem.batch_shape.begin());
  const auto k_groups = shape.form == Form::ragged_k ? std::optional(shape.batch[0]) : std::nullopt;
  describe_operand(a, {"a", home, batch_axes, true, k_groups}, {batch_axes, shape.has_rows, true},
                   {problem.a, problem.a_encoding, arguments.a, arguments.a_encoding});
  describe_operand(b, {"b", home, batch_axes, false, k_groups}, {batch_axes, true, shape.has_columns},
                   {problem.b, problem.b_encoding, arguments.b, arguments.b_encoding});
}

void describe_out(Description& description, const ProductShape& shape, const MutableView& out,
                  const Options& options, Home home) {
  if (options.epilogue) return describe_epilogue(description, shape, out, options, home);
  if (!options.results.empty())
    fail(ErrorCode::invalid_argument,
         "results is given, but no epilogue that would store them; leave it out");
  if (const Axes expected = shape.axes(options.activation); out.shape != expected) {
    fail(ErrorCode::invalid_argument, "out has shape ", axes_text(out.shape),
         ", but must have the result's, ", axes_text(expected));
  }
  description.arguments.out = describe_view("out", out, home, roles_of(shape), description.problem.out);
}

const void* describe_indices(const char* subject, const View& view, Home home, IndexLayout& index) {
  Layout layout;
  const void* const data = describe_view(subject, view, home, {}, layout);
  index = {layout.dtype, layout.column_stride};
  return data;
}

const void* describe_row_weights(const View& weights, const ProductShape& shape, Home home, Layout& layout) {
  const Axes expected = shape.form == Form::masked ? Axes{shape.batch[0], shape.m} : Axes{shape.m};
  if (weights.shape != expected) {
    fail(ErrorCode::invalid_argument, "row_weights has shape ", axes_text(weights.shape), ", but must be ",
         axes_text(expected), ": one for each row of the result");
  }
  return describe_view("row_weights", weights, home, {1, true, false}, layout);
}

// Along a ragged K. `side` is 0 for a, whose K is its last axis, and 1 for b.
void describe_scale_blocks(const Operand& operand, int side, std::int64_t groups, Grouping& grouping) {
  const auto* scaled = std::get_if<Scaled>(&operand);
  if (scaled == nullptr || scaled->scale.shape.size() <= side) return;
  std::int64_t& blocks = grouping.scale_blocks.at(side);
  blocks = scaled->scale.shape[scaled->scale.shape.size() - 1 - side];
  if (!has_compact_scales(*scaled, 1 - side, groups)) return;
  blocks -= groups - 1;
  grouping.skips_blocks.at(side) = blocks > 1;
}

void describe_groups(Description& description, const ProductShape& shape, const Operand& a, const Operand& b,
                     const Groups& groups, Home home) {
  if (groups.row_weights && shape.form != Form::ragged_m && shape.form != Form::masked) {
    fail(ErrorCode::invalid_argument,
         "row_weights is given, but it needs a ragged M, [T, K] x [G, K, N] with offsets, or counts; leave "
         "it out");
  }
  if (!shape.form) return;
  Arguments& arguments = description.arguments;
  Grouping& grouping = description.problem.grouping.emplace();
  grouping.form = *shape.form;
  arguments.offsets = groups.counts ? describe_indices("counts", *groups.counts, home, grouping.offsets)
                                    : describe_indices("offsets", *groups.offsets, home, grouping.offsets);
  if (groups.rows) {
    arguments.rows = describe_indices("rows", *groups.rows, home, grouping.rows.emplace());
    grouping.source_rows = (shape.form == Form::ragged_k ? b : a).shape()[0];
  }
  if (groups.row_weights) {
    arguments.row_weights =
        describe_row_weights(*groups.row_weights, shape, home, grouping.row_weights.emplace());
  }
  if (shape.form != Form::ragged_k) return;
  describe_scale_blocks(a, 0, shape.batch[0], grouping);
  describe_scale_blocks(b, 1, shape.batch[0], grouping);
}

void check(const Description& call) {
  check_structure(call.problem);
  const ProblemArrays arrays(call.problem);
  check_arrays(call.problem, arrays);
  check_arguments(call.problem, arrays, {values_of(call.arguments).data()});
}

}  // namespace

Description describe_views(const Operand& a, const Operand& b, const Groups* groups, const MutableView& out,
                           const Options& options) {
  const ProductShape shape =
      groups != nullptr ? product_shape(a.shape(), b.shape(), *groups) : product_shape(a.shape(), b.shape());
  Description description;
  Problem& problem = description.problem;
  Arguments& arguments = description.arguments;
  const Home home = {a.device(), "a"};
  problem.device = home.device;
  problem.activation = options.activation;
  problem.gate_layout = options.gate_layout;

  describe_product(description, shape, a, b, home);
  if (groups != nullptr) describe_groups(description, shape, a, b, *groups, home);
  describe_out(description, shape, out, options, home);
  if (options.c) arguments.c = describe_addend("c", *options.c, shape, home, problem.c.emplace());
  if (options.bias) {
    Layout& layout = problem.bias.emplace();
    arguments.bias = groups != nullptr ? describe_group_bias(*options.bias, shape, home, layout)
                                       : describe_addend("bias", *options.bias, shape, home, layout);
  }
  arguments.alpha = describe_scalar("alpha", options.alpha, home, problem.alpha);
  arguments.out_scale = describe_scalar("out_scale", options.out_scale, home, problem.out_scale);
  describe_gating(problem);

  const double beta = options.beta.value_or(options.c ? 1 : 0);
  if (beta != 0 && !options.c) {
    fail(ErrorCode::invalid_argument, "beta is ", beta,
         ", but there is no c for it to scale; pass c, or leave beta out");
  }
  // A c that beta = 0 switches off is checked like any other, so that a mistake shows whatever beta is.
  if (beta == 0 && options.c) {
    check(description);
    problem.c.reset();
    arguments.c = nullptr;
  }
  arguments.beta = beta;

  description.options.reduction = options.reduction;
  description.options.tf32 = options.tf32;
  description.options.fast_accum = options.fast_accum;
  if (!options.kernel.empty()) description.options.kernel = options.kernel;
  return description;
}

void check_and_merge(Description& call) {
  check(call);
  if (!call.problem.grouping && !has_empty_result(call.problem)) merge_batch_axes(call.problem);
}

Description describe(const Operand& a, const Operand& b, const MutableView& out, const Options& options) {
  Description call = describe_views(a, b, nullptr, out, options);
  check_and_merge(call);
  return call;
}

Description describe(const Operand& a, const Operand& b, const Groups& groups, const MutableView& out,
                     const Options& options) {
  Description call = describe_views(a, b, &groups, out, options);
  check_and_merge(call);
  return call;
}

}  // namespace tilemul
