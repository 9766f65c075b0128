// Launches the kernels that every family has around its GEMM kernel.
#pragma once

#include "cuda/common/host/bound_panel.hpp"

namespace tilemul::cuda {

// Lists the groups' strips, and clears what no group covers.
void launch_index_groups(const BoundPanel& bound);
[[nodiscard]] device::Clearing clearing_of(const Task& task);

// Repacks or expands an input into its buffer.
void launch_prepare(const BoundPanel& bound, const Input& input);

// Adds up the partial sums of split-K, if the panel has any, and applies the epilogue.
void launch_finish(const BoundPanel& bound);

// Finishes the reductions to which no later panel adds.
void launch_folds(const BoundPanel& bound);

}  // namespace tilemul::cuda
