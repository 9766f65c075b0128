// Reverse mode over straight-line code: the chain rule for each operation, appended to a copy of the program.
#pragma once

#include "epilogue/derivative.hpp"

namespace tilemul {

struct ReversePass {
  // Its instructions, inputs and arguments start with the forward program's, and its results are the
  // gradients. Many of its instructions are not needed.
  Derivative derivative;

  // These find what the program already has. Unlike an Assembler they set no limits.
  std::size_t add(const EpilogueProgram::Instruction& instruction);
  std::size_t read(Derivative::Source source, Pairing pairing, int half);
};

[[nodiscard]] ReversePass reverse_pass(const EpilogueProgram& program, const GradientRequest& request);

}  // namespace tilemul
