// The two halves of a pair of columns lie a Layout's up_offset apart.
#include "core/pairing.hpp"

#include <utility>

#include "core/group_axes.hpp"

namespace tilemul {

void pair_columns(Layout& layout, std::int64_t pairs, GateLayout gate_layout) {
  // A product that overflows stands in as the largest stride, which check_problem() refuses.
  const auto times = [stride = layout.column_stride](std::int64_t count) {
    std::int64_t product = 0;
    return __builtin_mul_overflow(stride, count, &product) ? INT64_MAX : product;
  };
  const bool halves = gate_layout == GateLayout::halves;
  layout.up_offset = times(halves ? pairs : 1);
  layout.column_stride = pairs > 1 ? times(halves ? 1 : 2) : 0;
}

Layout unpaired(Layout layout, std::int64_t pairs, Pairing pairing) {
  if (!pairing || pairs == 0) return layout;
  layout.column_stride = std::exchange(layout.up_offset, 0) / (pairing == GateLayout::halves ? pairs : 1);
  return layout;
}

Axes stored_shape(const Problem& problem, const EpilogueProgram::Result& result) {
  const int batch_axes = has_batch_axes(problem, result.form) ? problem.batch_axes : 0;
  Axes shape(std::span(problem.batch_shape).first(static_cast<std::size_t>(batch_axes)));
  shape.push_back(problem.m);
  shape.push_back(problem.n * (result.pairing ? 2 : 1));
  return shape;
}

}  // namespace tilemul
