// Drives the frameworks that have an adapter in _frameworks.py.
#include <utility>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/text.hpp"

namespace tilemul::python {
namespace {

// DLPack's DLManagedTensorVersioned, which nanobind does not declare.
struct VersionedTensor {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* context;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

// The capsule is read, never consumed, so its own destructor releases the array.
const nb::dlpack::dltensor& tensor_in(nb::handle capsule, Argument array) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return *static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  }
  const auto* versioned =
      static_cast<const VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (versioned == nullptr) throw nb::python_error();
  if (versioned->major_version != dlpack_major_version) {
    fail(ErrorCode::unsupported, array.name, " was exported as DLPack ", versioned->major_version,
         ", which this tilemul cannot read; upgrade tilemul");
  }
  return versioned->tensor;
}

// CuPy divides its byte strides as unsigned numbers, so a negative one arrives as a huge positive one.
// Multiplying back wraps round to the true value, and leaves a correct stride as it was.
void restore_negative_strides(MutableView& view) {
  const int element_bytes = size_bytes(view.dtype);
  for (int axis = 0; axis < view.strides.size(); ++axis) {
    const auto bytes = static_cast<std::uint64_t>(view.strides[axis]) * element_bytes;
    view.strides[axis] = static_cast<std::int64_t>(bytes) / element_bytes;
  }
}

nb::list to_list(std::span<const nb::object> objects) {
  nb::list list;
  for (const nb::object& object : objects) list.append(object);
  return list;
}

class AdaptedFramework final : public Framework {
 public:
  explicit AdaptedFramework(nb::handle adapter)
      : export_(adapter.attr("export")),
        empty_(adapter.attr("empty")),
        empty_column_major_(adapter.attr("empty_column_major")),
        zeros_(adapter.attr("zeros")),
        current_stream_(adapter.attr("current_stream")),
        finish_(adapter.attr("finish")),
        xpu_index_(nb::getattr(adapter, "xpu_index", nb::none())),
        enter_queue_(nb::getattr(adapter, "enter_queue", nb::none())),
        leave_queue_(nb::getattr(adapter, "leave_queue", nb::none())) {}

  [[nodiscard]] Borrowed borrow(Argument array, Access access) const override {
    const nb::object exported = export_(array.value, array.name, access == Access::write);
    nb::object capsule = exported[0];
    const nb::object dtype_name = exported[1];
    std::optional<DType> dtype;
    if (!dtype_name.is_none()) dtype = parse_dtype(nb::str(dtype_name).c_str());
    std::optional<Device> device;
    if (!xpu_index_.is_none()) device = Device::xpu(nb::cast<int>(xpu_index_(array.value)));
    MutableView view = to_view(tensor_in(capsule, array), array, dtype, device);
    restore_negative_strides(view);
    return {view, device ? nb::borrow(array.value) : std::move(capsule)};
  }

  [[nodiscard]] nb::object empty(nb::handle like, Device /*device*/, const Axes& shape, const Axes& strides,
                                 DType dtype) const override {
    const int last = shape.size() - 1;
    const bool is_column_major = last > 0 && strides[last] > 1;
    return (is_column_major ? empty_column_major_ : empty_)(like, to_tuple(shape), to_str(name(dtype)));
  }

  [[nodiscard]] nb::object zeros(nb::handle like, const Axes& shape, DType dtype) const override {
    return zeros_(like, to_tuple(shape), to_str(name(dtype)));
  }

  [[nodiscard]] Stream current_stream(Device gpu, nb::handle like,
                                      std::span<const nb::object> owners) const override {
    const bool is_sycl = gpu.kind == DeviceKind::xpu;
    return PyLong_AsVoidPtr(
        nb::int_(is_sycl ? enter_queue_(like, to_list(owners)) : current_stream_(gpu.index)).ptr());
  }

  void leave_stream(nb::handle like, std::span<const nb::object> owners) const override {
    leave_queue_(like, to_list(owners));
  }

  void finish(nb::handle result, Access /*access*/) const override { finish_(result); }

 private:
  nb::object export_;
  nb::object empty_;
  nb::object empty_column_major_;
  nb::object zeros_;
  nb::object current_stream_;
  nb::object finish_;
  // Only for oneAPI arrays, whose context and queue DLPack does not tell. Each such array is its own owner.
  nb::object xpu_index_;
  nb::object enter_queue_;
  nb::object leave_queue_;
};

}  // namespace

std::unique_ptr<Framework> make_adapted_framework(nb::handle adapter) {
  return std::make_unique<AdaptedFramework>(adapter);
}

}  // namespace tilemul::python
