// An EpilogueProgram as a list of numbers in text, for graphs and keys that outlive the process. Equal
// programs give equal texts. The names of the arguments are left out.
#pragma once

#include "core/epilogue_program.hpp"

namespace tilemul {

[[nodiscard]] std::string serialize(const EpilogueProgram& program);

// Refuses any text that serialize() could not have given. The arguments are named by their places.
[[nodiscard]] EpilogueProgram deserialize(std::string_view text);

}  // namespace tilemul
