// Cuts a problem that one launch cannot cover into panels, and says what scratch a panel's inputs need.
#pragma once

#include <algorithm>

#include "cuda/plan/task.hpp"

namespace tilemul::cuda {

struct Panel {
  ResultAxes first{};
  ResultAxes extents{};
};

// The extents of the task's largest panel.
[[nodiscard]] ResultAxes choose_panel(const Task& task);

template <class Visit>
void for_each_panel(const Task& task, Visit visit) {
  Panel panel;
  for (bool more = true; more;) {
    for (std::size_t axis = 0; axis < panel.first.size(); ++axis) {
      panel.extents[axis] = std::min(task.panel[axis], task.extents[axis] - panel.first[axis]);
    }
    visit(panel);
    more = false;
    for (std::size_t axis = panel.first.size(); !more && axis-- > 0;) {
      panel.first[axis] += task.panel[axis];
      more = panel.first[axis] < task.extents[axis];
      if (!more) panel.first[axis] = 0;
    }
  }
}

// Of the operands and the result, counting a broadcast batch once. The workspace may be 64 MiB more than
// this.
[[nodiscard]] double problem_bytes(const Task& task);

// The K-major copy of an input that a panel needs in scratch.
struct Repacked {
  Array array;
  std::int64_t depth = 0;
  std::int64_t outer_batches = 1;
  std::int64_t inner_batches = 1;
  std::int64_t bytes = 0;  // A multiple of 128; 0 if the input is used where it lies.
};

[[nodiscard]] Repacked repacked(const Task& task, const Input& input, const ResultAxes& panel);

[[nodiscard]] inline device::Repacking repacking_of(const Task& task, const Input& input) {
  return {.element = input.element,
          .gathers_rows = input.gathers_rows,
          .gathers_depth = input.gathers_depth,
          .pads_groups = task.has_ragged_k()};
}

// Of both inputs together.
[[nodiscard]] std::int64_t repacked_bytes(const Task& task, const ResultAxes& panel);

}  // namespace tilemul::cuda
