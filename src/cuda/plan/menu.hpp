// The kernels that the planner chooses among. Any other well-formed name can still be forced.
#pragma once

#include <span>
#include <vector>

#include "cuda/plan/config.hpp"
#include "cuda/plan/task.hpp"

namespace tilemul::cuda {

// One binary for a given layer, whatever M is.
struct MenuItem {
  KernelConfig
      config;  // Without its splits, which follow from the task. Its depth is in slabs, or 0 to follow too.
  bool splits_k = false;
};

// Of the task's kind.
[[nodiscard]] std::span<const MenuItem> menu(const Task& task);

// The ways in which an item could run the task. They differ only in how K is split.
[[nodiscard]] std::vector<KernelConfig> configs_of(const MenuItem& item, const Task& task);

}  // namespace tilemul::cuda
