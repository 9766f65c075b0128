// The back end for CPUs.
#pragma once

#include <memory>

#include "core/backend.hpp"

namespace tilemul::cpu {

[[nodiscard]] std::unique_ptr<Backend> make_backend();

}  // namespace tilemul::cpu
