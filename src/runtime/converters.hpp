// The converter of each kind of device.
#pragma once

#include <memory>

#include "formats/converter.hpp"

namespace tilemul::runtime {

[[nodiscard]] formats::Converter& converter_for(DeviceKind kind);

// For tests, as replace_backend() is.
void replace_converter(DeviceKind kind, std::unique_ptr<formats::Converter> converter);

}  // namespace tilemul::runtime
