// Which kernels serve a request, in what order, and on how many work-groups. Nothing here calls OpenCL. No
// Intel GPU has been timed, so the order is a rule of thumb with no estimates; the tuner can do better.
#pragma once

#include "core/backend.hpp"
#include "xpu/program.hpp"

namespace tilemul::xpu {

[[nodiscard]] Ranking rank_tilings(const Request& request, const Hardware& hardware);

[[nodiscard]] std::int64_t work_groups(const Request& request, const Hardware& hardware,
                                       const Tiling& tiling);

}  // namespace tilemul::xpu
