// Which kernels are considered for a task, and in what order.
#pragma once

#include "cuda/plan/config.hpp"
#include "cuda/plan/task.hpp"

namespace tilemul::cuda {

[[nodiscard]] Ranking rank_candidates(const Task& task, Search search);

}  // namespace tilemul::cuda
