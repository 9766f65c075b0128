// The launch of a kernel whose blocks take their items in a grid-stride loop.
#pragma once

#include <algorithm>

#include "core/settings.hpp"
#include "cuda/driver/driver.hpp"

namespace tilemul::cuda {

// Under an SM limit there is one block for each SM. None then starts early, since it would wait on the very
// SMs that the caller has kept for other work.
[[nodiscard]] inline LaunchShape grid_stride_shape(std::int64_t most_blocks, unsigned threads,
                                                   const Hardware& gpu, const Settings& settings) {
  const bool is_limited = settings.max_sms > 0 && settings.max_sms < gpu.sm_count;
  const std::int64_t room = is_limited ? settings.max_sms : 64 * gpu.sm_count;
  return {.blocks = static_cast<unsigned>(std::min(most_blocks, room)),
          .threads = threads,
          .dependent = !is_limited && gpu.architecture().has_dependent_launch};
}

}  // namespace tilemul::cuda
