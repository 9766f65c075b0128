// Prints the little source that is not embedded: a struct of constants, one instruction's wrapper and an
// entry point. Only numbers and fixed words go into it, never a user's text.
#pragma once

#include "cuda/compiler.hpp"
#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {

struct EntryPoint {
  std::string name;
  std::string_view header;
  std::string constants;  // A definition of `constants`, the template argument of `function`.
  std::string_view function;
  std::string_view params;
  int threads;
  int blocks_per_sm = 1;
};

// These leave the target to the caller.
[[nodiscard]] Program program_of(const EntryPoint& entry);

[[nodiscard]] Program multiply_program(const KernelConfig& config, const Blueprint& blueprint);
[[nodiscard]] Program finish_program(const device::Formula& formula);
[[nodiscard]] Program repack_program(const device::Repacking& repacking);
[[nodiscard]] Program index_groups_program(int cleared_bytes);

}  // namespace tilemul::cuda
