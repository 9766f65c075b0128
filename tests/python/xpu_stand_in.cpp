// Lets a PyTorch that was built without xpu have tensors on that device, for test_torch_xpu.py.
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/XPUHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

namespace {

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kXPU> {
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override { return device; }
  [[nodiscard]] c10::Device getDevice() const override { return {c10::kXPU, 0}; }
  [[nodiscard]] c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

struct Hooks final : at::XPUHooksInterface {
  void init() const override {}
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] int32_t getGlobalIdxFromDevice(const at::Device& /*device*/) const override { return 0; }
  [[nodiscard]] bool hasPrimaryContext(at::DeviceIndex /*index*/) const override { return false; }
};

// PyTorch cannot replace hooks that it has used, so the two trade their tables of virtual functions.
void trade(const at::AcceleratorHooksInterface& used, at::AcceleratorHooksInterface& other) {
  std::swap(reinterpret_cast<void*&>(const_cast<at::AcceleratorHooksInterface&>(used)),
            reinterpret_cast<void*&>(other));
}

// Autograd asks only the build's accelerator for streams, and a build may have just one.
void toggle() {
  static const c10::impl::DeviceGuardImplInterface* guard = new Guard;
  guard = c10::impl::device_guard_impl_registry[static_cast<int>(c10::kXPU)].exchange(guard);
  static auto* const xpu = new Hooks;
  static auto* const no_cuda = new at::CUDAHooksInterface;
  trade(at::detail::getXPUHooks(), *xpu);
  trade(at::detail::getCUDAHooks(), *no_cuda);
}

// The same memory, on the other of cpu and xpu. It is never freed, since a queued kernel may be using it.
at::Tensor relabel(const at::Tensor& tensor) {
  const c10::Storage& memory = *new c10::Storage(tensor.storage());
  const bool to_xpu = tensor.is_cpu();
  c10::Storage storage({}, memory.nbytes(),
                       {memory.mutable_data(), to_xpu ? c10::Device(c10::kXPU, 0) : c10::Device(c10::kCPU)});
  auto result = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(to_xpu ? c10::DispatchKey::XPU : c10::DispatchKey::CPU),
      tensor.dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
  return result;
}

}  // namespace

TORCH_LIBRARY(xpu_stand_in, library) { library.def("relabel", relabel).def("toggle", toggle); }
