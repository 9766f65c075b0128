// An EpilogueProgram for people to read.
#pragma once

#include "core/epilogue_program.hpp"

namespace tilemul {

// A line for each operation and each result, each begun by `line_start`.
[[nodiscard]] std::string program_text(const EpilogueProgram& program, std::string_view line_start = "\n");

}  // namespace tilemul
