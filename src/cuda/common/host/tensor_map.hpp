// Describes an array to TMA. Every tensor map has four axes: a line, the lines of a box, and the two batch
// axes.
#pragma once

#include "cuda/common/host/bound_panel.hpp"

namespace tilemul::cuda {

struct MapAxis {
  std::int64_t extent;
  std::int64_t stride;
  int box;
};

// TMA has no stride of 0. A broadcast axis gets an extent of 1, and the kernel then keeps its coordinate at
// 0.
[[nodiscard]] TensorMapSpec spec_of(const Bound& bound, const ResultAxes& extents, MapAxis inner,
                                    MapAxis outer);

}  // namespace tilemul::cuda
