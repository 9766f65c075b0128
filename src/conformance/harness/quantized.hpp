// What the two arrays of a quantised result may hold.
#pragma once

#include <vector>

#include "reference/host_array.hpp"
#include "reference/oracle.hpp"

namespace tilemul::conformance {

struct QuantizedBounds {
  std::vector<reference::Admissible> data;
  std::vector<reference::Admissible> scales;
};

// `values` are those that are quantised, in this shape. If all are exact, so are the bounds: they are what
// quantize() gives. Otherwise a scale lies between those of the least and the greatest magnitudes, and the
// data is held to the scale that was `stored`.
[[nodiscard]] QuantizedBounds quantized_bounds(const ResultForm& form, const Axes& shape,
                                               const std::vector<reference::Bounded>& values,
                                               const reference::HostArray& stored);

}  // namespace tilemul::conformance
