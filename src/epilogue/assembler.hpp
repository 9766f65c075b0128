// Builds an EpilogueProgram one part at a time. What the program already has is found, and not repeated.
#pragma once

#include <algorithm>

#include "core/epilogue_program.hpp"

namespace tilemul {

// Programs are short, so a linear search finds what they already have.
template <class Part>
std::size_t find_or_add(std::vector<Part>& parts, const Part& part) {
  const auto index = static_cast<std::size_t>(std::ranges::find(parts, part) - parts.begin());
  if (index == parts.size()) parts.push_back(part);
  return index;
}

class Assembler {
 public:
  // These two return the part's index.
  std::size_t add(const EpilogueProgram::Instruction& instruction);
  std::size_t add(const EpilogueProgram::Input& input);
  void add(EpilogueProgram::Result result);

  EpilogueProgram program;
};

}  // namespace tilemul
