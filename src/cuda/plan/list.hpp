// Chooses kernels for a list of problems, so that as many as can share one.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cuda/plan/config.hpp"
#include "cuda/plan/task.hpp"

namespace tilemul::cuda {

// A config for each task that can be in a list, which it marks so, and may make more like the others.
[[nodiscard]] std::vector<std::optional<KernelConfig>> plan_list(
    std::span<Task> tasks, const std::function<bool(const KernelConfig&)>& is_permitted);

}  // namespace tilemul::cuda
