// PyTorch, reached without linking to it and without running a line of Python: a decode step makes hundreds
// of multiplies that each last microseconds, so the host's cost of a call is part of the speed.
#include <stdexcept>
#include <utility>
#include <vector>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/text.hpp"
#include "module.hpp"

namespace tilemul::python {
namespace {

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

bool is_true(nb::handle flag) { return flag.ptr() == Py_True; }

// DLPack's DLPackExchangeAPI, which nanobind does not declare. The functions return 0, or set a Python error.
struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* older_table;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  int (*export_borrowed)(void* object, nb::dlpack::dltensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

const ExchangeTable* exchange_table(nb::handle torch) {
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(torch.attr("Tensor"), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) != 0) {
    const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
    if (table->major_version == dlpack_major_version && table->export_borrowed != nullptr) return table;
  }
  fail(ErrorCode::unavailable, "PyTorch ", attribute_text(torch, "__version__"),
       " lacks the DLPack exchange interface that tilemul uses; install PyTorch 2.11 or later");
}

// One of PyTorch's private functions, or None.
nb::object private_function(nb::handle torch, std::initializer_list<const char*> path) {
  nb::object found = torch.attr("_C");
  for (const char* step : path) found = nb::getattr(found, step, nb::none());
  return found;
}

nb::module_ sycl() { return nb::module_::import_("tilemul._sycl"); }

class Torch final : public Framework {
 public:
  [[nodiscard]] Borrowed borrow(Argument array, Access access) const override {
    nb::object resolved;
    if (access != Access::initialize) {
      refuse_gradient(array);
      refuse_tangent(array);
      // A lazily negated tensor holds the opposite of its values in memory.
      if (is_true(is_negated_(array.value))) {
        if (access == Access::write) {
          fail(ErrorCode::invalid_argument, array.name,
               " is a lazily negated view (is_neg() is True), which cannot be written; pass a plain tensor");
        }
        resolved = array.value.attr("resolve_neg")();
        array.value = resolved;
      }
    }
    nb::dlpack::dltensor tensor;
    if (table_->export_borrowed(array.value.ptr(), &tensor) != 0) {
      PyErr_Clear();  // Its text is about PyTorch's internals, with a C++ backtrace.
      fail(ErrorCode::invalid_type, array.name, " has no strided memory that tilemul can use (layout ",
           attribute_text(array.value, "layout"), ", device ", attribute_text(array.value, "device"),
           ", dtype ", attribute_text(array.value, "dtype"),
           "); pass a dense tensor on the CPU or a GPU, outside torch.func transforms");
    }
    // Autograd makes some gradients of zero without memory, as it does that of sgn().
    if (tensor.data == nullptr && access == Access::read && is_true(array.value.attr("_is_zerotensor")())) {
      resolved = torch_.attr("zeros_like")(array.value);
      array.value = resolved;
      if (table_->export_borrowed(resolved.ptr(), &tensor) != 0) throw nb::python_error();
    }
    std::optional<Device> device;
    if (tensor.device.device_type == nb::device::oneapi::value)
      device = Device::xpu(nb::cast<int>(sycl().attr("torch_xpu_index")(array.value)));
    return {to_view(tensor, array, {}, device), std::move(resolved)};
  }

  // DLPack's own allocator would give a tensor whose storage is foreign to PyTorch, on which
  // record_stream() silently does nothing. The functions that compiled models allocate with give an ordinary
  // tensor at half the cost of new_empty(), but only on the current device.
  [[nodiscard]] nb::object empty(nb::handle like, Device device, const Axes& shape, const Axes& strides,
                                 DType dtype) const override {
    const bool on_cpu = device.kind == DeviceKind::cpu;
    const nb::object& direct = on_cpu ? empty_on_cpu_ : empty_on_current_gpu_;
    if (!direct.is_none() && (on_cpu || is_current(device))) {
      return direct(to_tuple(shape), to_tuple(strides), dtype_object(dtype));
    }
    return like.attr("new_empty_strided")(to_tuple(shape), to_tuple(strides),
                                          nb::arg("dtype") = dtype_object(dtype));
  }

  [[nodiscard]] nb::object zeros(nb::handle like, const Axes& shape, DType dtype) const override {
    return like.attr("new_zeros")(to_tuple(shape), nb::arg("dtype") = dtype_object(dtype));
  }

  [[nodiscard]] Stream current_stream(Device gpu, nb::handle like,
                                      std::span<const nb::object> /*owners*/) const override {
    if (gpu.kind == DeviceKind::xpu) return PyLong_AsVoidPtr(sycl().attr("torch_queue")(like).ptr());
    void* stream = nullptr;
    if (table_->current_stream(nb::device::cuda::value, gpu.index, &stream) != 0) throw nb::python_error();
    return stream;
  }

  [[nodiscard]] bool lets_scratch_be_kept() const override { return true; }

  // Autograd notices that a tensor it saved was overwritten only through the version counter.
  void finish(nb::handle result, Access access) const override {
    if (access == Access::write) increment_version_(nb::make_tuple(result));
  }

 private:
  void refuse_gradient(Argument array) const {
    if (is_true(nb::getattr(array.value, requires_grad_)) && is_true(is_grad_enabled_())) {
      throw std::runtime_error(concat(array.name,
                                      " requires a gradient, and tilemul records none; call it under "
                                      "torch.no_grad() or torch.inference_mode(), or pass ",
                                      array.name, ".detach()"));
    }
  }

  // Forward-mode AD goes on under no_grad(), and takes a result without a tangent for a constant.
  void refuse_tangent(Argument array) const {
    if (nb::cast<int>(nb::getattr(forward_ad_, dual_level_)) < 0 || !is_true(is_forward_ad_enabled_()))
      return;
    if (!nb::getattr(forward_ad_.attr("unpack_dual")(array.value), "tangent").is_none()) {
      fail(ErrorCode::unsupported, array.name,
           " has a tangent, and tilemul has no forward-mode AD; use backward(), or PyTorch's own operators "
           "under tilemul.torch.enable()");
    }
  }

  [[nodiscard]] bool is_current(Device gpu) const {
    return gpu.kind == DeviceKind::cuda && !current_gpu_.is_none() &&
           nb::cast<int>(current_gpu_()) == gpu.index;
  }

  [[nodiscard]] nb::handle dtype_object(DType dtype) const {
    const auto index = static_cast<std::size_t>(dtype);
    if (index >= dtypes_.size()) dtypes_.resize(index + 1);
    if (!dtypes_[index].is_valid()) dtypes_[index] = nb::getattr(torch_, to_str(name(dtype)));
    return dtypes_[index];
  }

  nb::object torch_ = nb::module_::import_("torch");
  const ExchangeTable* table_ = exchange_table(torch_);
  nb::object requires_grad_ = interned("requires_grad");
  nb::object is_negated_ = torch_.attr("Tensor").attr("is_neg");
  nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  nb::object forward_ad_ = nb::module_::import_("torch.autograd.forward_ad");
  nb::object dual_level_ = interned("_current_level");
  nb::object is_forward_ad_enabled_ = private_function(torch_, {"_is_fwd_grad_enabled"});
  nb::object increment_version_ = private_function(torch_, {"_increment_version"});
  nb::object current_gpu_ = private_function(torch_, {"_cuda_getDevice"});
  nb::object empty_on_cpu_ = private_function(torch_, {"_dynamo", "guards", "_empty_strided_cpu"});
  nb::object empty_on_current_gpu_ = private_function(torch_, {"_dynamo", "guards", "_empty_strided_cuda"});
  mutable std::vector<nb::object> dtypes_;
};

// Looks through a call's arguments, and PyTorch's modes, for what the call must obey.
class Survey {
 public:
  [[nodiscard]] bool needs_dispatcher(nb::handle arguments, nb::handle keywords) const {
    return has_special(arguments, 0) || has_special(keywords, 0) || is_true(is_autocasting_()) ||
           nb::cast<int>(dispatch_mode_count_()) > 0;
  }

  // Each switch is the pair (allow_reduced_precision, allow_splitk).
  [[nodiscard]] bool forbids_split_k() const {
    return !is_true(nb::tuple(bfloat16_switch_())[1]) || !is_true(nb::tuple(float16_switch_())[1]);
  }

 private:
  static constexpr int deepest_tensor =
      5;  // Arguments, pairs, one pair, its keywords, a Scaled or an epilogue.

  // NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
  bool has_special(nb::handle value, int depth) const {
    const nb::handle type = value.type();
    if (type.is(tensor_) || type.is(parameter_)) {
      return (is_true(nb::getattr(value, requires_grad_)) && is_true(is_grad_enabled_())) ||
             is_true(nb::getattr(value, is_meta_));
    }
    if (depth == deepest_tensor) return false;
    if (type.is(scaled_)) return has_special(nb::getattr(value, data_), depth + 1);
    if (type.is(epilogue_call_)) return has_special(nb::getattr(value, arguments_), depth);
    if (PyTuple_CheckExact(value.ptr()) || PyList_CheckExact(value.ptr())) {
      for (const nb::handle item : value) {
        if (has_special(item, depth + 1)) return true;
      }
    } else if (PyDict_CheckExact(value.ptr())) {
      for (const auto [key, item] : nb::borrow<nb::dict>(value)) {
        if (has_special(item, depth + 1)) return true;
      }
    }
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr())) != 0;
  }

  nb::object torch_ = nb::module_::import_("torch");
  nb::object tensor_ = torch_.attr("Tensor");
  nb::object parameter_ = torch_.attr("nn").attr("Parameter");
  nb::object scaled_ = nb::module_::import_("tilemul._operands").attr("Scaled");
  nb::object epilogue_call_ = nb::module_::import_("tilemul._epilogue").attr("EpilogueCall");
  nb::object arguments_ = interned("_arguments");
  nb::object data_ = interned("data");
  nb::object requires_grad_ = interned("requires_grad");
  nb::object is_meta_ = interned("is_meta");
  nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  nb::object is_autocasting_ = private_function(torch_, {"_is_any_autocast_enabled"});
  nb::object dispatch_mode_count_ = private_function(torch_, {"_len_torch_dispatch_stack"});
  nb::object bfloat16_switch_ =
      private_function(torch_, {"_get_cublas_allow_bf16_reduced_precision_reduction"});
  nb::object float16_switch_ =
      private_function(torch_, {"_get_cublas_allow_fp16_reduced_precision_reduction"});
};

const Survey& survey() {
  static const Survey* known = nullptr;  // Not initialised in place: an import may let another thread in.
  if (known == nullptr) known = new Survey;
  return *known;
}

}  // namespace

bool needs_dispatcher(nb::handle arguments, nb::handle keywords) {
  return survey().needs_dispatcher(arguments, keywords);
}

bool forbids_split_k() { return survey().forbids_split_k(); }

std::unique_ptr<Framework> make_torch_framework() { return std::make_unique<Torch>(); }

}  // namespace tilemul::python
