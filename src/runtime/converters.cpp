// Like back ends, converters are made at first use and never destroyed.
#include "runtime/converters.hpp"

#include "cpu/converter.hpp"
#include "cuda/convert/converter.hpp"

namespace tilemul::runtime {
namespace {

std::unique_ptr<formats::Converter>& slot_for(DeviceKind kind) {
  if (kind == DeviceKind::cuda) {
    static auto* const gpu = new std::unique_ptr(cuda::make_converter());
    return *gpu;
  }
  static auto* const host = new std::unique_ptr(cpu::make_converter());
  return *host;
}

}  // namespace

formats::Converter& converter_for(DeviceKind kind) { return *slot_for(kind); }

void replace_converter(DeviceKind kind, std::unique_ptr<formats::Converter> converter) {
  slot_for(kind) = std::move(converter);
}

}  // namespace tilemul::runtime
