// The converter of each kind of device.
#pragma once

#include <memory>

#include "core/backend.hpp"
#include "formats/converter.hpp"

namespace tilemul::runtime {

[[nodiscard]] formats::Converter& converter_for(DeviceKind kind);

// What allocates, copies and waits for that converter.
[[nodiscard]] Backend& converter_backend_for(DeviceKind kind);

// While it lives, this thread's conversions of cuda arrays go to these two in place of the real ones.
class CudaStandIn {
 public:
  CudaStandIn(formats::Converter& stand_in, Backend& its_backend);
  ~CudaStandIn();
  CudaStandIn(const CudaStandIn&) = delete;
  CudaStandIn& operator=(const CudaStandIn&) = delete;

  formats::Converter& converter;
  Backend& backend;

 private:
  const CudaStandIn* outer_;
};

// For tests, as replace_backend() is.
void replace_converter(DeviceKind kind, std::unique_ptr<formats::Converter> converter);

}  // namespace tilemul::runtime
