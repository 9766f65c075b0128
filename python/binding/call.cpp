// Checks what only Python can get wrong (the types of the arguments), and leaves the rest to describe().
#include "call.hpp"

#include <utility>

#include "core/text.hpp"

namespace tilemul::python {
namespace {

[[noreturn]] void refuse_type(Argument argument, std::string_view wanted) {
  fail(ErrorCode::invalid_type, argument.name, " has type ", type_text(argument.value), "; pass ", wanted);
}

// The text belongs to the Python string.
std::string_view to_text(Argument argument) {
  if (!PyUnicode_Check(argument.value.ptr())) refuse_type(argument, "a name, as a string");
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(argument.value.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

bool to_flag(Argument argument) {
  if (!PyBool_Check(argument.value.ptr())) refuse_type(argument, "True or False");
  return argument.value.ptr() == Py_True;
}

bool is_array(Argument argument) {
  return !PyFloat_CheckExact(argument.value.ptr()) && framework_of(argument) != nullptr;
}

double to_number(Argument argument) {
  if (!is_array(argument)) {
    const double number = PyFloat_AsDouble(argument.value.ptr());
    if (number != -1.0 || PyErr_Occurred() == nullptr) return number;
    PyErr_Clear();
  }
  refuse_type(argument, "a real number that fits a float");
}

DType to_dtype(Argument argument) {
  if (PyUnicode_Check(argument.value.ptr())) return parse_dtype(to_text(argument));
  static nb::handle dtype_name;  // Not initialised in place: an import may let another thread in.
  if (!dtype_name.is_valid()) {
    dtype_name = nb::getattr(nb::module_::import_("tilemul._frameworks"), "dtype_name").release();
  }
  const nb::object text = PyObject_Hash(argument.value.ptr()) == -1 ? nb::none() : dtype_name(argument.value);
  if (text.is_none()) {
    PyErr_Clear();
    refuse_type(argument, "a framework's dtype, or a name such as \"float32\"");
  }
  return parse_dtype(to_text({argument.name, text}));
}

const Framework& required_framework(Argument array) {
  const Framework* framework = framework_of(array);
  if (framework == nullptr) refuse_type(array, "a NumPy, PyTorch, CuPy or JAX array");
  return *framework;
}

// A mode's name, or PyTorch's allow_reduced_precision alone or paired with allow_splitk.
Reduction to_reduction(Argument argument) {
  PyObject* value = argument.value.ptr();
  if (PyUnicode_Check(value)) return parse_reduction(to_text(argument));
  if (PyBool_Check(value)) return reduction_from(value == Py_True);
  if (PyTuple_Check(value) || PyList_Check(value)) {
    const std::size_t count = nb::len(argument.value);
    if (count == 1 || count == 2) {
      const bool reduced = to_flag({"reduction's allow_reduced_precision", nb::object(argument.value[0])});
      const bool split = count == 1 || to_flag({"reduction's allow_splitk", nb::object(argument.value[1])});
      return reduction_from(reduced, split);
    }
  }
  fail(ErrorCode::invalid_type, argument.name, " is ", nb::repr(argument.value).c_str(),
       "; pass a mode's name, a bool, or the pair (allow_reduced_precision, allow_splitk)");
}

}  // namespace

Call::Call(Verb verb, nb::handle left, nb::handle right, const Keywords& keywords)
    : left_{verb == Verb::linear ? "x" : "a", left},
      out_(keywords.out),
      out_dtype_(keywords.out_dtype),
      framework_(required_framework(left_)),
      a_(borrow(left_)),
      b_(borrow_right(verb, right)),
      options_(to_options(keywords)) {}

MutableView Call::borrow(Argument array, Access access) {
  if (Py_TYPE(array.value.ptr()) != Py_TYPE(left_.value.ptr()) && framework_of(array) != &framework_) {
    refuse_type(array, concat("an array of the same library as ", left_.name, " (", type_text(left_.value),
                              "), such as one from its from_dlpack()"));
  }
  Borrowed borrowed = framework_.borrow(array, access);
  owners_.at(owner_count_++) = std::move(borrowed.owner);
  return borrowed.view;
}

View Call::borrow_right(Verb verb, nb::handle right) {
  if (verb == Verb::matmul) return borrow({"b", right});
  const View w = borrow({"w", right});
  if (a_.shape.size() == 0 || w.shape.size() == 0 || *(a_.shape.end() - 1) != *(w.shape.end() - 1)) {
    fail(ErrorCode::invalid_argument, "x has shape ", axes_text(a_.shape), " and w has shape ",
         axes_text(w.shape), ", but both must end in K; for a weight of shape [K, N], use matmul()");
  }
  return w.shape.size() > 1 ? w.transposed() : w;
}

Scalar Call::to_scalar(Argument argument) {
  if (is_array(argument)) return View(borrow(argument));
  return to_number(argument);
}

Options Call::to_options(const Keywords& keywords) {
  Options options;
  if (!keywords.bias.is_none()) options.bias = borrow({"bias", keywords.bias});
  if (!keywords.c.is_none()) options.c = borrow({"c", keywords.c});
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
  if (!keywords.kernel.is_none()) options.kernel = to_text({"kernel", keywords.kernel});
  return options;
}

DType Call::dtype_of_result() const {
  return out_dtype_.is_none() ? result_dtype(a_.dtype, b_.dtype) : to_dtype({"out_dtype", out_dtype_});
}

MutableView Call::borrow_out() {
  const MutableView out = borrow({"out", out_}, Access::write);
  if (!out_dtype_.is_none() && dtype_of_result() != out.dtype) {
    fail(ErrorCode::invalid_type, "out_dtype is ", name(dtype_of_result()), " but out has dtype ",
         name(out.dtype), "; make them agree, or leave out_dtype out");
  }
  return out;
}

MutableView Call::out_for_planning() {
  if (!out_.is_none()) return borrow_out();
  // As aligned as a fresh array would be, and where no real one can overlap it. It is never dereferenced.
  void* nowhere = reinterpret_cast<void*>(std::uintptr_t{1} << 61);
  return {nowhere, dtype_of_result(), result_shape(a_.shape, b_.shape, options_.activation), a_.device};
}

nb::object Call::run() {
  const Device device = a_.device;
  const Access access = out_.is_none() ? Access::initialize : Access::write;
  nb::object result = nb::borrow(out_);
  if (access == Access::initialize) {
    const Axes shape = result_shape(a_.shape, b_.shape, options_.activation);
    result = framework_.empty(left_.value, device, shape, dtype_of_result());
  }
  const MutableView out = access == Access::write ? borrow_out() : borrow({"the result", result}, access);
  const Description description = describe(a_, b_, out, options_);
  const bool on_cpu = device.kind == DeviceKind::cpu;
  const Stream stream = on_cpu ? Stream() : framework_.current_stream(device);
  {
    const nb::gil_scoped_release unlocked;
    const Plan plan = Plan::cached(description.problem, description.options);
    // Only a GPU's workspace needs the framework's allocator, which knows about its streams and graphs.
    if (on_cpu || plan.workspace_bytes() == 0) {
      plan.run_with_scratch(description.arguments, stream);
    } else {
      plan.run(description.arguments, take_workspace(plan.workspace_bytes()), stream);
    }
  }
  framework_.finish(result, access);
  return result;
}

Workspace Call::take_workspace(std::size_t bytes) {
  const nb::gil_scoped_acquire locked;
  workspace_ = framework_.empty(left_.value, a_.device, {static_cast<std::int64_t>(bytes)}, DType::int8);
  return {borrow({"the workspace", workspace_}, Access::initialize).data, bytes};
}

Explanation Call::explain() {
  const MutableView out = out_for_planning();
  const nb::gil_scoped_release unlocked;
  return tilemul::explain(a_, b_, out, options_);
}

std::string Call::prepare() {
  const Description description = describe(a_, b_, out_for_planning(), options_);
  const nb::gil_scoped_release unlocked;
  return Plan::cached(description.problem, description.options).kernel();
}

}  // namespace tilemul::python
