// What runs a planned multiply, or a list of them.
#pragma once

#include <vector>

#include "cuda/bound_panel.hpp"

namespace tilemul::cuda {

[[nodiscard]] std::unique_ptr<Executable> make_executable(Loaded loaded);

// Members that are in a list, and have the same multiply, share its launches. The rest run alone.
[[nodiscard]] std::unique_ptr<ListExecutable> make_list_executable(std::vector<Loaded> members);

}  // namespace tilemul::cuda
