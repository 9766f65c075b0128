// From views to a Problem. This runs on every call, so it allocates and formats nothing unless it fails.
#include <algorithm>
#include <bit>

#include "core/checks.hpp"
#include "core/problem.hpp"
#include "core/shapes.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

template <class Void>
bool is_empty(const BasicView<Void>& view) {
  return std::ranges::count(view.shape, 0) > 0;
}

int alignment_of(const void* data) {
  return 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | max_alignment_bytes);
}

// Returns the pointer to pass on: null for an empty array, whose own may be anything.
template <class Void>
Void* checked_data(const char* subject, const BasicView<Void>& view, Device device) {
  if (view.device != device) {
    fail(ErrorCode::invalid_argument, subject, " is on device ", name(view.device), " but a is on ",
         name(device), "; move them to one device");
  }
  if (view.strides.size() != view.shape.size()) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(view.shape), " but strides ",
         axes_text(view.strides), "; give one stride for each axis");
  }
  if (is_empty(view)) return nullptr;
  if (view.data == nullptr) {
    fail(ErrorCode::invalid_argument, subject, " is a null pointer, but has shape ", axes_text(view.shape));
  }
  if (alignment_of(view.data) < size_bytes(view.dtype)) {
    fail(ErrorCode::invalid_argument, subject, " has dtype ", name(view.dtype),
         ", but its address is not aligned to ", size_bytes(view.dtype),
         " bytes; copy it to an aligned array");
  }
  return view.data;
}

// The view's last axes are the rows and the columns, where it has them. Those before are the last batch axes.
template <class Void>
void fill_layout(Layout& layout, const BasicView<Void>& view, int batch_axes, bool has_rows,
                 bool has_columns) {
  layout.dtype = view.dtype;
  layout.alignment_bytes = max_alignment_bytes;
  if (is_empty(view)) return;
  layout.alignment_bytes = alignment_of(view.data);
  int axis = view.shape.size();
  const auto next_stride = [&view, &axis] {
    --axis;
    return axis >= 0 && view.shape[axis] > 1 ? view.strides[axis] : 0;
  };
  if (has_columns) layout.column_stride = next_stride();
  if (has_rows) layout.row_stride = next_stride();
  for (auto batch = static_cast<std::size_t>(batch_axes); batch-- > 0;)
    layout.batch_strides[batch] = next_stride();
}

void check_broadcast(const char* subject, const Axes& shape, const Axes& product) {
  const int lacking = product.size() - shape.size();
  bool fits = lacking >= 0;
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    fits = shape[axis] == 1 || shape[axis] == product[lacking + axis];
  }
  if (!fits) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(shape),
         ", which does not broadcast to ", axes_text(product),
         ", the shape of a @ b; counted from the last, each extent must be the same or 1");
  }
}

const void* describe_addend(const char* subject, const View& view, const ProductShape& shape, Device device,
                            Layout& layout) {
  check_broadcast(subject, view.shape, shape.axes());
  const void* const data = checked_data(subject, view, device);
  fill_layout(layout, view, shape.batch.size(), shape.has_rows, shape.has_columns);
  return data;
}

ScalarArgument describe_scalar(const char* subject, const Scalar& scalar, Device device, ScalarForm& form) {
  if (const double* number = std::get_if<double>(&scalar)) {
    form.kind = *number == 1 ? ScalarForm::Kind::one : ScalarForm::Kind::number;
    return {.number = *number};
  }
  const View& view = std::get<View>(scalar);
  if (std::ranges::count(view.shape, 1) != view.shape.size()) {
    fail(ErrorCode::invalid_argument, subject, " has shape ", axes_text(view.shape),
         ", but must be a number or an array of one element");
  }
  form = {ScalarForm::Kind::array, view.dtype};
  return {.array = checked_data(subject, view, device)};
}

// Turns strides over all of a @ b's columns into strides over the gates.
void pair_columns(Layout& layout, std::int64_t pairs, GateLayout gate_layout) {
  // A product that overflows stands in as the largest stride, which check_problem() refuses.
  const auto times = [stride = layout.column_stride](std::int64_t count) {
    std::int64_t product = 0;
    return __builtin_mul_overflow(stride, count, &product) ? INT64_MAX : product;
  };
  const bool halves = gate_layout == GateLayout::halves;
  layout.up_offset = times(halves ? pairs : 1);
  layout.column_stride = pairs > 1 ? times(halves ? 1 : 2) : 0;
}

void describe_gating(Problem& problem, GateLayout gate_layout) {
  const std::string_view layout_name = name(gate_layout);
  if (is_gated(problem.activation)) {
    problem.n /= 2;
    pair_columns(problem.b, problem.n, gate_layout);
    if (problem.c) pair_columns(*problem.c, problem.n, gate_layout);
    if (problem.bias) pair_columns(*problem.bias, problem.n, gate_layout);
  } else if (gate_layout != GateLayout::halves) {
    fail(ErrorCode::invalid_argument, "gate_layout is '", layout_name, "', but activation '",
         name(problem.activation),
         "' is not gated; use 'swiglu', 'geglu' or 'swiglu_clamped', or leave gate_layout out");
  }
}

void describe_product(Description& description, const ProductShape& shape, const View& a, const View& b,
                      const MutableView& out) {
  Problem& problem = description.problem;
  if (const Axes expected = shape.axes(problem.activation); out.shape != expected) {
    fail(ErrorCode::invalid_argument, "out has shape ", axes_text(out.shape),
         ", but must have the result's, ", axes_text(expected));
  }
  problem.m = shape.m;
  problem.n = shape.n;
  problem.k = shape.k;
  problem.batch_axes = shape.batch.size();
  std::ranges::copy(shape.batch, problem.batch_shape.begin());
  description.arguments.a = checked_data("a", a, problem.device);
  description.arguments.b = checked_data("b", b, problem.device);
  description.arguments.out = checked_data("out", out, problem.device);
  fill_layout(problem.a, a, problem.batch_axes, shape.has_rows, true);
  fill_layout(problem.b, b, problem.batch_axes, true, shape.has_columns);
  fill_layout(problem.out, out, problem.batch_axes, shape.has_rows, shape.has_columns);
}

}  // namespace

Description describe(const Operand& left, const Operand& right, const MutableView& out,
                     const Options& options) {
  const View& a = std::get<View>(left);
  const View& b = std::get<View>(right);
  Description description;
  Problem& problem = description.problem;
  Arguments& arguments = description.arguments;
  const Device device = a.device;
  problem.device = device;
  problem.activation = options.activation;
  problem.gate_layout = options.gate_layout;

  const ProductShape shape = product_shape(a.shape, b.shape);
  describe_product(description, shape, a, b, out);
  if (options.c) arguments.c = describe_addend("c", *options.c, shape, device, problem.c.emplace());
  if (options.bias)
    arguments.bias = describe_addend("bias", *options.bias, shape, device, problem.bias.emplace());
  arguments.alpha = describe_scalar("alpha", options.alpha, device, problem.alpha);
  arguments.out_scale = describe_scalar("out_scale", options.out_scale, device, problem.out_scale);
  describe_gating(problem, options.gate_layout);

  const double beta = options.beta.value_or(options.c ? 1 : 0);
  if (beta != 0 && !options.c) {
    fail(ErrorCode::invalid_argument, "beta is ", beta,
         ", but there is no c for it to scale; pass c, or leave beta out");
  }
  // A c that beta = 0 switches off is checked like any other, so that a mistake shows whatever beta is.
  if (beta != 0) arguments.beta = beta;
  check_problem(problem);
  check_arguments(problem, arguments);
  if (beta == 0) {
    problem.c.reset();
    arguments.c = nullptr;
    arguments.beta = 0;
  }
  if (!has_empty_result(problem)) merge_batch_axes(problem);

  description.options.reduction = options.reduction;
  description.options.tf32 = options.tf32;
  description.options.fast_accum = options.fast_accum;
  if (!options.kernel.empty()) description.options.kernel = options.kernel;
  return description;
}

}  // namespace tilemul
