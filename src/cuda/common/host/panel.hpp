// Cuts a problem that one launch cannot cover into panels, and says what scratch a panel's inputs need.
#pragma once

#include "cuda/common/host/task.hpp"

namespace tilemul::cuda {

struct Panel {
  ResultAxes first{};
  ResultAxes extents{};
};

// The extents of the task's largest panel.
[[nodiscard]] ResultAxes choose_panel(const Task& task);

[[nodiscard]] std::int64_t panel_count(const Task& task);

// The last axis changes fastest.
[[nodiscard]] Panel panel_at(const Task& task, std::int64_t index);

// Of the operands and the matrix results, counting a broadcast batch once. The workspace may be 64 MiB more
// than this.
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
