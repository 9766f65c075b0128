// Conversions on NVIDIA GPUs, from Ampere on.
#pragma once

#include <memory>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "formats/converter.hpp"

namespace tilemul::cuda {

[[nodiscard]] std::unique_ptr<formats::Converter> make_converter(
    std::shared_ptr<Driver> driver = make_system_driver(),
    std::shared_ptr<Compiler> compiler = make_nvrtc_compiler());

}  // namespace tilemul::cuda
