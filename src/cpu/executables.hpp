// What a plan runs: each turns its arguments into products, in the workspace, and hands them to the threads.
#pragma once

#include <memory>
#include <span>

#include "core/backend.hpp"
#include "cpu/recipe.hpp"

namespace tilemul::cpu {

[[nodiscard]] std::unique_ptr<Executable> make_executable(const Recipe& recipe, int most_threads);

// The recipes are for one problem. Each group takes the one that is cheapest for its size.
[[nodiscard]] std::unique_ptr<Executable> make_grouped_executable(std::span<const Recipe> recipes,
                                                                  int most_threads);

// One recipe for each problem.
[[nodiscard]] std::unique_ptr<ListExecutable> make_list_executable(std::span<const Recipe> recipes,
                                                                   int most_threads);

}  // namespace tilemul::cpu
