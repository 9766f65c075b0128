// Checks what only Python can get wrong, which is the types of the arguments.
#include "arguments.hpp"

#include "arrays.hpp"
#include "core/text.hpp"

namespace tilemul::python {

void refuse_type(Argument argument, std::string_view wanted) {
  fail(ErrorCode::invalid_type, argument.name, " has type ", type_text(argument.value), "; pass ", wanted);
}

void refuse_compact(Argument argument) { refuse_type(argument, "a dense array, such as its to_dense()"); }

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

std::int64_t to_integer(Argument argument) {
  if (!PyBool_Check(argument.value.ptr())) {
    const std::int64_t integer = PyLong_AsLongLong(argument.value.ptr());
    if (integer != -1 || PyErr_Occurred() == nullptr) return integer;
    PyErr_Clear();
  }
  refuse_type(argument, "an integer that fits 64 bits");
}

double to_number(Argument argument, std::string_view alternative) {
  if (!is_array(argument)) {
    const double number = PyFloat_AsDouble(argument.value.ptr());
    if (number != -1.0 || PyErr_Occurred() == nullptr) return number;
    PyErr_Clear();
  }
  refuse_type(argument, concat("a real number that fits a float", alternative));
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

Block to_block(Argument argument) {
  PyObject* value = argument.value.ptr();
  if ((!PyTuple_Check(value) && !PyList_Check(value)) || nb::len(argument.value) != 2) {
    fail(ErrorCode::invalid_type, argument.name, " is ", nb::repr(argument.value).c_str(),
         "; pass the extent that one scale covers as two integers, such as (1, 128), with -1 for a whole "
         "axis");
  }
  const nb::object rows = argument.value[0];
  const nb::object columns = argument.value[1];
  return {to_integer({"the block's height", rows}), to_integer({"the block's width", columns})};
}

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

nb::str to_str(std::string_view text) { return nb::str(text.data(), text.size()); }

std::string attribute_text(nb::handle value, const char* attribute) {
  return nb::str(nb::getattr(value, attribute)).c_str();
}

// The stable ABI hides tp_name. Like that, this gives the module of an extension's static type only.
std::string type_text(nb::handle value) {
  std::string type = attribute_text(value.type(), "__name__");
  if (PyType_HasFeature(Py_TYPE(value.ptr()), Py_TPFLAGS_HEAPTYPE) != 0) return type;
  const std::string module = attribute_text(value.type(), "__module__");
  return module == "builtins" ? type : concat(module, '.', type);
}

}  // namespace tilemul::python
