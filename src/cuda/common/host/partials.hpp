// Where the partials of an epilogue's reductions lie in the workspace. They cover the whole problem, and are
// folded after the last panel that adds to them.
#pragma once

#include "cuda/common/host/panel.hpp"

namespace tilemul::cuda {

// How many elements one partial covers, along m and along n.
using Spans = std::array<int, 2>;

struct Partials {
  Partials(const Task& task, Spans all_spans, const device::EpilogueOutput& result);

  // Of the panel's first partial, in the array's elements.
  [[nodiscard]] std::int64_t offset_of(const Task& task, const Panel& panel) const;

  std::size_t axis;  // That is reduced.
  std::size_t line_axis;
  int span;
  std::int64_t count = 0;  // In each line.
  Array array;             // Its stride along `axis` is from one span to the next.
  std::int64_t bytes = 0;
};

}  // namespace tilemul::cuda
