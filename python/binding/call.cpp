// Gathers a multiply's arguments, and leaves the checking of their shapes and values to the library.
#include "call.hpp"

#include <utility>

#include "arguments.hpp"
#include "core/describe_epilogue.hpp"
#include "core/shapes.hpp"
#include "core/text.hpp"
#include "preparation.hpp"
#include "results.hpp"
#include "work.hpp"

namespace tilemul::python {
namespace {

// As aligned as a fresh array would be, and where no other can overlap it. It is never dereferenced.
void* nowhere(std::size_t output) { return reinterpret_cast<void*>((std::uintptr_t{32} + output) << 56); }

void multiply(const Operand& a, const Operand& b, const std::optional<Groups>& groups, const MutableView& out,
              const Options& options, Stream stream) {
  groups ? grouped_matmul(a, b, *groups, out, options, stream) : matmul(a, b, out, options, stream);
}

}  // namespace

Call::Call(Arrays& arrays, Verb verb, nb::handle left, nb::handle right, const Keywords& keywords,
           const GroupKeywords& group_keywords)
    : arrays_(arrays),
      out_(keywords.out),
      out_dtype_(keywords.out_dtype),
      a_(arrays.borrow_operand({verb.left_name(), left})),
      b_(verb.is_linear ? weight_as_b(a_, arrays.borrow_operand({"w", right}), verb.is_grouped)
                        : arrays.borrow_operand({"b", right})),
      groups_(to_groups(verb, group_keywords)),
      options_(to_options(keywords)) {}

std::optional<Groups> Call::to_groups(Verb verb, const GroupKeywords& keywords) {
  if (!verb.is_grouped && keywords.offsets.is_none() && keywords.counts.is_none() &&
      keywords.rows.is_none() && keywords.row_weights.is_none()) {
    return std::nullopt;
  }
  return Groups{.offsets = arrays_.borrow_unless_none({"offsets", keywords.offsets}),
                .counts = arrays_.borrow_unless_none({"counts", keywords.counts}),
                .rows = arrays_.borrow_unless_none({"rows", keywords.rows}),
                .row_weights = arrays_.borrow_unless_none({"row_weights", keywords.row_weights})};
}

Scalar Call::to_scalar(Argument argument) {
  if (is_array(argument)) return View(arrays_.borrow(argument));
  return to_number(argument, ", or an array");
}

Options Call::to_options(const Keywords& keywords) {
  Options options;
  if (!keywords.bias.is_none()) options.bias = arrays_.borrow({"bias", keywords.bias});
  if (!keywords.c.is_none()) options.c = arrays_.borrow({"c", keywords.c});
  if (!keywords.alpha.is_none()) options.alpha = to_scalar({"alpha", keywords.alpha});
  if (!keywords.beta.is_none()) options.beta = to_number({"beta", keywords.beta});
  if (!keywords.activation.is_none()) {
    options.activation = parse_activation(to_text({"activation", keywords.activation}));
  }
  if (!keywords.gate_layout.is_none()) {
    options.gate_layout = parse_gate_layout(to_text({"gate_layout", keywords.gate_layout}));
  }
  if (!keywords.out_scale.is_none()) options.out_scale = to_scalar({"out_scale", keywords.out_scale});
  if (!keywords.reduction.is_none()) options.reduction = to_reduction({"reduction", keywords.reduction});
  if (!keywords.tf32.is_none()) options.tf32 = to_flag({"tf32", keywords.tf32});
  if (!keywords.fast_accum.is_none()) options.fast_accum = to_flag({"fast_accum", keywords.fast_accum});
  if (!keywords.kernel.is_none()) options.kernel = to_text({"kernel", keywords.kernel});
  if (!keywords.epilogue.is_none()) {
    const GivenEpilogue& given = epilogue_.emplace(keywords.epilogue);
    std::vector<Scalar> arguments;
    for (const std::string& argument : given.program->names)
      arguments.push_back(to_scalar({argument.c_str(), given.arguments[arguments.size()]}));
    options.epilogue = EpilogueCall{given.program, std::move(arguments)};
  }
  return options;
}

Axes Call::shape_of_result() const {
  return groups_ ? result_shape(a_.shape(), b_.shape(), *groups_, options_.activation)
                 : result_shape(a_.shape(), b_.shape(), options_.activation);
}

DType Call::dtype_of_result() const {
  return out_dtype_.is_none() ? result_dtype(a_, b_) : to_dtype({"out_dtype", out_dtype_});
}

void Call::require_out_dtype(DType dtype) const {
  if (dtype_of_result() == dtype) return;
  fail(ErrorCode::invalid_type, "out_dtype is ", name(dtype_of_result()), " but out has dtype ", name(dtype),
       "; make them agree, or leave out_dtype out");
}

MutableView Call::borrow_out() {
  const MutableView out = arrays_.borrow({"out", out_}, Access::write);
  if (!out_dtype_.is_none()) require_out_dtype(out.dtype);
  return out;
}

std::vector<ArraySpec> Call::arrays_of_epilogue() const {
  const ProductShape product =
      groups_ ? product_shape(a_.shape(), b_.shape(), *groups_) : product_shape(a_.shape(), b_.shape());
  const DType natural = result_dtype(a_, b_);
  const DType real = natural == DType::float64 ? natural : DType::float32;
  return result_arrays(*epilogue_->program, output_shapes(product, *epilogue_->program),
                       {out_dtype_.is_none() && is_integer(natural) ? real : dtype_of_result(), real});
}

MutableView Call::borrow_results() {
  stored_ = unpack_results(*epilogue_, out_);
  std::vector<MutableView> views;
  views.reserve(stored_.size());
  for (const nb::object& array : stored_) views.push_back(arrays_.borrow({"out", array}, Access::write));
  for (const auto& [form, pairing, values, output] : epilogue_->program->results) {
    if (!out_dtype_.is_none() && form == ResultForm{}) require_out_dtype(views[output].dtype);
  }
  options_.results.assign(views.begin() + 1, views.end());
  return views.front();
}

MutableView Call::place_results(bool is_running) {
  if (!out_.is_none()) {
    result_ = nb::borrow(out_);
    return borrow_results();
  }
  std::vector<MutableView> views;
  for (const ArraySpec& spec : arrays_of_epilogue()) {
    if (!is_running) {
      views.push_back(spec.at(nowhere(views.size()), a_.device()));
      continue;
    }
    Allocation fresh = arrays_.allocate(a_.device(), spec.shape, spec.strides, spec.dtype);
    stored_.push_back(std::move(fresh.array));
    views.push_back(fresh.view);
  }
  if (is_running) result_ = pack_results(*epilogue_, stored_);
  options_.results.assign(views.begin() + 1, views.end());
  return views.front();
}

MutableView Call::out_for_planning() {
  if (epilogue_) return place_results(false);
  if (!out_.is_none()) return borrow_out();
  return {nowhere(0), dtype_of_result(), shape_of_result(), a_.device()};
}

MutableView Call::out_for_running() {
  if (epilogue_) return place_results(true);
  if (!out_.is_none()) {
    result_ = nb::borrow(out_);
    return borrow_out();
  }
  const Axes shape = shape_of_result();
  Allocation fresh = arrays_.allocate(a_.device(), shape, contiguous_strides(shape), dtype_of_result());
  result_ = std::move(fresh.array);
  return fresh.view;
}

Description Call::describe(const MutableView& out) const {
  return groups_ ? tilemul::describe(a_, b_, *groups_, out, options_)
                 : tilemul::describe(a_, b_, out, options_);
}

Multiply Call::begin() { return {a_, b_, out_for_running(), options_}; }

nb::object Call::finish() {
  const Access access = out_.is_none() ? Access::initialize : Access::write;
  if (!epilogue_) arrays_.finish(result_, access);
  for (const nb::object& array : stored_) arrays_.finish(array, access);
  return std::move(result_);
}

nb::object Call::run() {
  const MutableView out = out_for_running();
  // Not by submit(), whose copies a decoding step would notice.
  if (a_.device() == placeholder_device) {
    defer([a = a_, b = b_, groups = groups_, out, options = options_](Stream stream, const Placement& at) {
      multiply(at(a), at(b), at(groups), at(out), at(options), stream);
    });
    return finish();
  }
  run_unlocked(arrays_, a_.device(), [&](Stream stream) {
    if (is_recording.load(std::memory_order_relaxed)) record(describe(out));
    multiply(a_, b_, groups_, out, options_, stream);
  });
  return finish();
}

Explanation Call::explain() {
  const MutableView out = out_for_planning();
  const nb::gil_scoped_release unlocked;
  return groups_ ? tilemul::explain(a_, b_, *groups_, out, options_)
                 : tilemul::explain(a_, b_, out, options_);
}

void Call::check() { static_cast<void>(describe(out_for_planning())); }

std::string Call::prepare() {
  const Description description = describe(out_for_planning());
  std::string kernel;
  run_unlocked(arrays_, description.problem.device, [&](Stream stream) {
    kernel = Plan::cached(description.problem, description.options, stream).kernel();
  });
  return kernel;
}

}  // namespace tilemul::python
