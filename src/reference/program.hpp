// The arrays that a case's epilogue program reads.
#pragma once

#include "reference/fill.hpp"

namespace tilemul::reference {

// One for each argument, and unset for a number. Empty if the case has no program.
[[nodiscard]] std::vector<std::optional<Array>> make_arguments(const Case& spec, Fill fill);

}  // namespace tilemul::reference
