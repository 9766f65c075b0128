// The epilogue's part of a Task: its arrays, and what it asks of every family's tiles.
#pragma once

#include "cuda/common/host/config.hpp"
#include "cuda/common/host/task.hpp"

namespace tilemul::cuda {

// Under "batch_invariant", each partial of a row's reduction covers so many columns.
inline constexpr int invariant_span = 64;

// Fills in task.epilogue, task.code and task.arrays. The operands must have been lowered.
void lower_epilogue(const Request& request, const LoweringRules& rules, Task& task);

// Why no kernel can run the problem's epilogue, if that is so.
[[nodiscard]] std::optional<std::string> refusal_of_epilogue(const Problem& problem);

// Why no family could run the epilogue on the config's tiles, or nothing.
[[nodiscard]] std::string_view check_epilogue_tiles(const Task& task, const KernelConfig& config);

// The bytes that the matrix results take, or the matrix inputs, for each of the m x n elements.
[[nodiscard]] int result_bytes(const Task& task);
[[nodiscard]] int matrix_input_bytes(const Task& task);

// What the finishing kernel takes for the reductions, if the config splits K.
[[nodiscard]] double split_reduction_seconds(const Task& task, const KernelConfig& config);

}  // namespace tilemul::cuda
