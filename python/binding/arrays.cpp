// Once an array's type has been seen, nothing here runs any Python, as a decode step needs.
#include "arrays.hpp"

#include <string>
#include <unordered_map>
#include <utility>

#include "arguments.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"

namespace tilemul::python {
namespace {

// Never destroyed, because it holds Python objects and static destructors run after the interpreter's end.
struct Registry {
  std::unordered_map<std::string, std::unique_ptr<Framework>> by_name;
  std::unordered_map<PyTypeObject*, const Framework*> by_type;
};

const Framework* identify(Argument argument, Registry& registry) {
  const nb::module_ frameworks = nb::module_::import_("tilemul._frameworks");
  const nb::object found = frameworks.attr("identify")(argument.value, argument.name);
  if (found.is_none()) return nullptr;
  const std::string library = nb::str(found).c_str();
  // Python code may let another thread in, so the first one to finish wins.
  std::unique_ptr<Framework> framework = library == "torch" ? make_torch_framework()
                                         : library == "placeholder"
                                             ? make_placeholder_framework()
                                             : make_adapted_framework(frameworks.attr("make_adapter")(found));
  return registry.by_name.try_emplace(library, std::move(framework)).first->second.get();
}

DType dtype_of(nb::dlpack::dtype given, Argument array) {
  using enum nb::dlpack::dtype_code;
  struct Row {
    nb::dlpack::dtype_code code;
    int bits;
    DType dtype;
  };
  static constexpr Row rows[] = {{Bfloat, 16, DType::bfloat16},
                                 {Float, 16, DType::float16},
                                 {Float, 32, DType::float32},
                                 {Float, 64, DType::float64},
                                 {Int, 8, DType::int8},
                                 {Int, 32, DType::int32},
                                 {Int, 64, DType::int64},
                                 {UInt, 8, DType::uint8},
                                 {Float8_E4M3FN, 8, DType::float8_e4m3fn},
                                 {Float8_E5M2, 8, DType::float8_e5m2},
                                 {Float8_E8M0FNU, 8, DType::float8_e8m0fnu}};
  for (const auto& [code, bits, dtype] : rows) {
    if (static_cast<std::uint8_t>(code) == given.code && bits == given.bits && given.lanes == 1) return dtype;
  }
  fail(ErrorCode::invalid_type, array.name, " has dtype ", attribute_text(array.value, "dtype"),
       "; convert it to float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2 or int8");
}

Device device_of(nb::dlpack::device given, Argument array) {
  switch (given.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(given.device_id);
    case nb::device::oneapi::value:
      fail(
          ErrorCode::unsupported, array.name,
          " is a oneAPI array whose SYCL queue tilemul cannot tell; pass a torch.xpu tensor or a dpnp array, "
          "such as one from their from_dlpack()");
    default:
      fail(ErrorCode::unsupported, array.name, " is on ", attribute_text(array.value, "device"),
           ", for which tilemul has no kernels; move it to the CPU or an NVIDIA GPU");
  }
}

struct FieldName {
  explicit FieldName(const char* name) : text(name), interned(PyUnicode_InternFromString(name)) {}

  const char* text;
  nb::handle interned;
};

// Never destroyed, because static destructors run after the interpreter's end.
struct Classes {
  nb::object module = nb::module_::import_("tilemul._operands");
  nb::object scaled = module.attr("Scaled");
  nb::object packed = module.attr("Packed");
  nb::object sparse = module.attr("Sparse");
  FieldName block{"block"};
  FieldName codes{"codes"};
  FieldName columns{"columns"};
  FieldName data{"data"};
  FieldName format{"format"};
  FieldName group_size{"group_size"};
  FieldName is_transposed{"is_transposed"};
  FieldName order{"order"};
  FieldName positions{"positions"};
  FieldName row_scale{"row_scale"};
  FieldName scale{"scale"};
  FieldName values{"values"};
  FieldName zeros{"zeros"};
};

const Classes& classes() {
  static const Classes* known = nullptr;  // Not initialised in place: an import may let another thread in.
  if (known == nullptr) known = new Classes;
  return *known;
}

bool is_instance(nb::handle value, nb::handle type) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

// One field of an operand, which errors call "w.scale". The operand is frozen, and so keeps the value alive.
class Field {
 public:
  Field(Argument operand, const FieldName& field)
      : name_(concat(operand.name, '.', field.text)), value_(nb::getattr(operand.value, field.interned)) {}

  operator Argument() const { return {name_.c_str(), value_}; }  // NOLINT(google-explicit-constructor)

 private:
  std::string name_;
  nb::object value_;
};

nb::object first_array_of(Argument operand) {
  const Classes& known = classes();
  if (is_instance(operand.value, known.scaled)) return nb::getattr(operand.value, known.data.interned);
  if (is_instance(operand.value, known.packed)) return nb::getattr(operand.value, known.codes.interned);
  if (is_instance(operand.value, known.sparse)) return nb::getattr(operand.value, known.values.interned);
  return nb::borrow(operand.value);
}

const Framework& required_framework(Argument array) {
  const Framework* framework = framework_of(array);
  if (framework == nullptr) refuse_type(array, "a NumPy, PyTorch, CuPy or JAX array");
  return *framework;
}

// Any other width is left for the library to refuse.
void drop_padding(View& view, std::int64_t width) {
  const int last = view.shape.size() - 1;
  if (last >= 0 && view.shape[last] == padded_width(width, view.dtype)) view.shape[last] = width;
}

}  // namespace

const Framework* framework_of(Argument argument) {
  static Registry& registry = *new Registry;
  PyTypeObject* type = Py_TYPE(argument.value.ptr());
  if (const auto known = registry.by_type.find(type); known != registry.by_type.end()) return known->second;
  const Framework* framework = identify(argument, registry);
  // The reference keeps another type from taking this one's address.
  if (registry.by_type.try_emplace(type, framework).second) argument.value.type().inc_ref();
  return framework;
}

MutableView to_view(const nb::dlpack::dltensor& tensor, Argument array, std::optional<DType> dtype,
                    std::optional<Device> device) {
  if (!dtype) dtype = dtype_of(tensor.dtype, array);
  if (!device) device = device_of(tensor.device, array);
  if (tensor.ndim > max_rank) {
    fail(ErrorCode::invalid_argument, array.name, " has ", tensor.ndim, " axes; reshape it to at most ",
         max_rank);
  }
  const auto read = [&](const std::int64_t* values) { return Axes(std::span(values, values + tensor.ndim)); };
  const Axes shape = read(tensor.shape);
  const Axes strides = tensor.strides != nullptr ? read(tensor.strides) : contiguous_strides(shape);
  return {static_cast<char*>(tensor.data) + tensor.byte_offset, *dtype, shape, strides, *device};
}

nb::tuple to_tuple(const Axes& axes) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(axes.size()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < axes.size(); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(axes[axis]).release().ptr());
  }
  return tuple;
}

nb::handle scaled_class() { return classes().scaled; }

std::int64_t padded_width(std::int64_t width, DType dtype) {
  return round_up(width, unit_bytes / size_bytes(dtype));
}

Arrays::Arrays(Argument first)
    : first_name_(first.name),
      first_array_(first_array_of(first)),
      framework_(required_framework({first.name, first_array_})) {}

MutableView Arrays::borrow(Argument array, Access access) {
  if (Py_TYPE(array.value.ptr()) != Py_TYPE(first_array_.ptr()) && framework_of(array) != &framework_) {
    if (!first_array_of(array).is(array.value)) refuse_compact(array);
    refuse_type(array, concat("an array of the same library as ", first_name_, " (", type_text(first_array_),
                              "), such as one from its from_dlpack()"));
  }
  Borrowed borrowed = framework_.borrow(array, access);
  if (borrowed.owner.is_valid()) owners_.push_back(std::move(borrowed.owner));
  return borrowed.view;
}

std::optional<View> Arrays::borrow_unless_none(Argument array) {
  if (array.value.is_none()) return std::nullopt;
  return borrow(array);
}

Operand Arrays::borrow_operand(Argument operand) {
  if (Py_TYPE(operand.value.ptr()) != Py_TYPE(first_array_.ptr())) {
    if (is_instance(operand.value, classes().scaled)) return borrow_scaled(operand);
    if (is_instance(operand.value, classes().packed)) return borrow_packed(operand);
    if (is_instance(operand.value, classes().sparse)) return borrow_sparse(operand);
  }
  return View(borrow(operand));
}

Scaled Arrays::borrow_scaled(Argument operand) {
  const Classes& fields = classes();
  return {.data = borrow(Field(operand, fields.data)),
          .scale = borrow(Field(operand, fields.scale)),
          .block = to_block(Field(operand, fields.block))};
}

Packed Arrays::borrow_packed(Argument operand) {
  const Classes& fields = classes();
  return {.format = parse_packed_format(to_text(Field(operand, fields.format))),
          .columns = to_integer(Field(operand, fields.columns)),
          .group_size = to_integer(Field(operand, fields.group_size)),
          .codes = borrow(Field(operand, fields.codes)),
          .scale = borrow(Field(operand, fields.scale)),
          .zeros = borrow_unless_none(Field(operand, fields.zeros)),
          .row_scale = borrow_unless_none(Field(operand, fields.row_scale)),
          .order = borrow_unless_none(Field(operand, fields.order)),
          .is_transposed = to_flag(Field(operand, fields.is_transposed))};
}

Sparse Arrays::borrow_sparse(Argument operand) {
  const Classes& fields = classes();
  Sparse sparse{.columns = to_integer(Field(operand, fields.columns)),
                .values = borrow(Field(operand, fields.values)),
                .positions = borrow(Field(operand, fields.positions)),
                .scale = borrow_unless_none(Field(operand, fields.scale)),
                .block = to_block(Field(operand, fields.block)),
                .is_transposed = to_flag(Field(operand, fields.is_transposed))};
  drop_padding(sparse.values, kept_columns(sparse.values.dtype, sparse.columns));
  drop_padding(sparse.positions, position_bytes(sparse.values.dtype, sparse.columns));
  return sparse;
}

Allocation Arrays::adopt(nb::object fresh) {
  const MutableView view = borrow({"the result", fresh}, Access::initialize);
  return {std::move(fresh), view};
}

Allocation Arrays::allocate(Device device, const Axes& shape, const Axes& strides, DType dtype) {
  return adopt(framework_.empty(first_array_, device, shape, strides, dtype));
}

Allocation Arrays::allocate_zeros(const Axes& shape, DType dtype) {
  return adopt(framework_.zeros(first_array_, shape, dtype));
}

Allocation Arrays::allocate_scratch(Device device, std::size_t bytes) const {
  nb::object array =
      framework_.empty(first_array_, device, {static_cast<std::int64_t>(bytes)}, {1}, DType::int8);
  const MutableView view = framework_.borrow({"scratch", array}, Access::initialize).view;
  return {std::move(array), view};
}

Stream Arrays::current_stream(Device device) const {
  return device.kind == DeviceKind::cpu ? Stream() : framework_.current_stream(device, first_array_, owners_);
}

}  // namespace tilemul::python
