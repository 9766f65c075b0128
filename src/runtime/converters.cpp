// Like back ends, converters are made at first use and never destroyed.
#include "runtime/converters.hpp"

#include <utility>

#include "core/device_kinds.hpp"
#include "core/text.hpp"
#include "cpu/converter.hpp"
#include "cuda/convert/converter.hpp"
#include "runtime/backends.hpp"

namespace tilemul::runtime {
namespace {

thread_local const CudaStandIn* cuda_stand_in = nullptr;

std::unique_ptr<formats::Converter>& slot_for(DeviceKind kind) {
  if (kind == DeviceKind::cuda) {
    static auto* const gpu = new std::unique_ptr(cuda::make_converter());
    return *gpu;
  }
  if (kind != DeviceKind::cpu) {
    fail(ErrorCode::unsupported, "tilemul does not convert arrays on ", config::name(scope_of(kind)),
         "; convert them on the cpu and copy the result, whose layout is the same on every device");
  }
  static auto* const host = new std::unique_ptr(cpu::make_converter());
  return *host;
}

}  // namespace

formats::Converter& converter_for(DeviceKind kind) {
  return kind == DeviceKind::cuda && cuda_stand_in != nullptr ? cuda_stand_in->converter : *slot_for(kind);
}

Backend& converter_backend_for(DeviceKind kind) {
  return kind == DeviceKind::cuda && cuda_stand_in != nullptr ? cuda_stand_in->backend : backend_for(kind);
}

CudaStandIn::CudaStandIn(formats::Converter& stand_in, Backend& its_backend)
    : converter(stand_in), backend(its_backend), outer_(std::exchange(cuda_stand_in, this)) {}

CudaStandIn::~CudaStandIn() { cuda_stand_in = outer_; }

void replace_converter(DeviceKind kind, std::unique_ptr<formats::Converter> converter) {
  slot_for(kind) = std::move(converter);
}

}  // namespace tilemul::runtime
