// The checks of a view that stands alone.
#include "core/describe_view.hpp"

#include "core/checks.hpp"

namespace tilemul {

Footprint footprint_of(const View& view) {
  Footprint footprint(view.data, size_bytes(view.dtype));
  for (int axis = 0; axis < view.shape.size(); ++axis)
    footprint.add_axis(view.shape[axis], view.strides[axis]);
  return footprint;
}

void check_view(ArrayName subject, const View& view, Home home) {
  check_shape(subject, view.shape);
  if (checked_data(subject, view, home) != nullptr) check_span(subject, footprint_of(view));
}

}  // namespace tilemul
