// Back ends are made at first use and never destroyed: plans point to them, and at exit the driver may be
// gone.
#include "runtime/backends.hpp"

#include <utility>
#include <vector>

#include "core/device_kinds.hpp"
#include "core/text.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "runtime/layer_cache.hpp"
#include "runtime/plan_cache.hpp"
#include "runtime/selection.hpp"
#include "xpu/backend.hpp"

namespace tilemul {
namespace {

thread_local Backend* cuda_stand_in = nullptr;

Backend*& slot_for(DeviceKind kind) {
  if (kind == DeviceKind::cuda) {
    static Backend* gpu = cuda::make_backend().release();
    return gpu;
  }
  if (kind == DeviceKind::xpu) {
    static Backend* gpu = xpu::make_backend().release();
    return gpu;
  }
  static Backend* host = cpu::make_backend().release();
  return host;
}

}  // namespace

Backend& runtime::backend_for(DeviceKind kind) { return *slot_for(kind); }

Backend& runtime::backend_for_conversions(DeviceKind kind) {
  return kind == DeviceKind::cuda && cuda_stand_in != nullptr ? *cuda_stand_in : backend_for(kind);
}

runtime::CudaStandIn::CudaStandIn(Backend& backend) : outer_(std::exchange(cuda_stand_in, &backend)) {}
runtime::CudaStandIn::~CudaStandIn() { cuda_stand_in = outer_; }

void runtime::replace_backend(DeviceKind kind, std::unique_ptr<Backend> backend) {
  static auto* const replaced = new std::vector<Backend*>;
  replaced->push_back(slot_for(kind));
  slot_for(kind) = backend.release();
  forget_plans();
}

void runtime::forget_plans() {
  plan_cache().clear();
  forget_list_plans();
  layer_cache().clear();
}

void runtime::check_stream(Device device, Stream stream) {
  if (device.kind == DeviceKind::cpu && stream.handle != nullptr) {
    fail(ErrorCode::invalid_argument,
         "stream is given, but the arrays are on the cpu, which has none; leave it out");
  }
}

std::string model_name(Device device) { return runtime::backend_for(device.kind).model_name(device); }

std::vector<Device> available_devices() {
  std::vector<Device> devices;
  for (const DeviceKind kind : device_kinds) {
    if (!runtime::is_allowed(kind, *current_settings(kind))) continue;
    for (const Device device : runtime::backend_for(kind).devices()) devices.push_back(device);
  }
  return devices;
}

}  // namespace tilemul
