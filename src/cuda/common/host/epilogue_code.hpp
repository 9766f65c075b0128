// An epilogue program's arithmetic, as source text and as counts for the planners.
#pragma once

#include <string>

#include "core/epilogue_program.hpp"

namespace tilemul::cuda {

struct EpilogueCode {
  // The definition of run_program(), which common/device/epilogue.cuh declares. It holds only numbers and
  // fixed words, never a user's text.
  std::string source;
  int operations = 0;
  double activations = 0;    // What they cost beyond a plain store, in units of one GELU.
  int live_values = 0;       // The most that are needed at once.
  int quantized_values = 0;  // How many different ones the quantised results take.

  bool operator==(const EpilogueCode&) const = default;
};

[[nodiscard]] EpilogueCode code_of(const EpilogueProgram& program);

}  // namespace tilemul::cuda
