// A Driver for a GPU that is not there. A back end over it plans and compiles, and so fills the kernel cache,
// but runs nothing.
#pragma once

#include <span>

#include "cuda/driver.hpp"

namespace tilemul::cuda {

struct KnownGpu {
  std::string_view name;
  Hardware hardware;
};

[[nodiscard]] std::span<const KnownGpu> known_gpus();

[[nodiscard]] std::shared_ptr<Driver> make_offline_driver(const Hardware& hardware);

}  // namespace tilemul::cuda
