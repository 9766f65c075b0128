// Conversions on the CPU's threads.
#pragma once

#include <memory>

#include "formats/converter.hpp"

namespace tilemul::cpu {

[[nodiscard]] std::unique_ptr<formats::Converter> make_converter();

}  // namespace tilemul::cpu
