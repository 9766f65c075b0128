// A framework's SYCL queues as xpu devices, and the verdicts on them.
#include <nanobind/stl/string.h>

#include "module.hpp"
#include "xpu/context.hpp"
#include "xpu/verification.hpp"

namespace tilemul::python {

void define_sycl(nb::module_& module) {
  // SYCL may wait for a host task of dpnp's, and that for the GIL.
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  module.def(
      "attach_sycl_queue",
      [](std::uintptr_t queue) { return xpu::attach_sycl(reinterpret_cast<void*>(queue)).index; },
      without_gil);
  module.def(
      "xpu_model", [](int index) { return xpu::hardware_of(Device::xpu(index)).model; }, without_gil);
  module.def(
      "xpu_interface", [](int index) { return xpu::hardware_of(Device::xpu(index)).interface; }, without_gil);
  module.def(
      "why_sycl_is_off",
      [](int index, const std::string& framework, const std::string& versions) {
        return xpu::why_off({Device::xpu(index), framework, versions});
      },
      without_gil);
  module.def(
      "record_sycl_verdict",
      [](int index, const std::string& framework, const std::string& versions, bool has_passed) {
        xpu::record_verdict({Device::xpu(index), framework, versions}, has_passed);
      },
      without_gil);
}

}  // namespace tilemul::python
