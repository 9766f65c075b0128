// A multiply's epilogue, as the kernels have it: printed arithmetic, and a list of inputs.
//
// A caller's program is printed into kernels of its own. The keywords share one kernel, since a driver takes
// seconds over each. That has the preset of every activation, printed as if all the keywords were given, and
// one that is not given gets a number that changes no bit.
#pragma once

#include <string>
#include <vector>

#include "core/epilogue_program.hpp"
#include "tilemul/problem.hpp"

namespace tilemul::xpu {

struct PrintedEpilogue {
  std::string constants;
  std::string functions;
  std::size_t arrays;  // Its inputs and outputs.
  bool reduces;
};

// `program` is null for the keywords. None of its results is quantised.
[[nodiscard]] PrintedEpilogue print_epilogue(const EpilogueProgram* program);

struct KernelInput {
  std::optional<EpilogueArray> given;
  double neutral = 0;
};

// In the kernel's order.
[[nodiscard]] std::vector<KernelInput> kernel_inputs(const Problem& problem, const EpilogueLayouts& layouts);

}  // namespace tilemul::xpu
