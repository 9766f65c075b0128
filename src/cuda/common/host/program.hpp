// Prints the little source that is not embedded: a struct of constants, the epilogue's arithmetic, one
// instruction's wrapper and an entry point. Only numbers and fixed words go into it, never a user's text.
#pragma once

#include "cuda/common/device/interface.cuh"
#include "cuda/common/host/config.hpp"
#include "cuda/common/host/task.hpp"
#include "cuda/driver/compiler.hpp"

namespace tilemul::cuda {

struct EntryPoint {
  std::string name;
  std::string_view header;
  std::string constants;  // A definition of `constants`, the template argument of `function`.
  std::string_view function;
  std::string_view params;
  int threads;
  int blocks_per_sm = 1;
  std::string assembly{};       // As in Program.
  std::string_view epilogue{};  // As in EpilogueCode.
};

// The tile order and the manner of splitting K are parameters, so configs that differ only in those share one
// binary, and this name.
[[nodiscard]] std::string entry_name(KernelConfig config);

// Of an input of the tensor cores.
[[nodiscard]] std::string_view ptx_name(DType element);

// These leave the target to the caller.
[[nodiscard]] Program program_of(const EntryPoint& entry);

[[nodiscard]] Program finish_program(const Task& task);
[[nodiscard]] Program fold_program(const device::Folding& folding);
[[nodiscard]] Program repack_program(const device::Repacking& repacking);
[[nodiscard]] Program index_groups_program(const device::Clearing& clearing);

}  // namespace tilemul::cuda
