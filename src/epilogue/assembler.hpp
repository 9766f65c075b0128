// Builds an EpilogueProgram one part at a time. What the program already has is found, and not repeated.
#pragma once

#include "core/epilogue_program.hpp"

namespace tilemul {

class Assembler {
 public:
  // These two return the part's index.
  std::size_t add(const EpilogueProgram::Instruction& instruction);
  std::size_t add(const EpilogueProgram::Input& input);
  void add(EpilogueProgram::Result result);

  EpilogueProgram program;
};

}  // namespace tilemul
