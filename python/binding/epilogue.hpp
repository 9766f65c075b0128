// Epilogue programs as Python holds them.
#pragma once

#include "core/epilogue_program.hpp"
#include "framework.hpp"

namespace tilemul::python {

[[nodiscard]] const std::shared_ptr<const EpilogueProgram>& program_in(nb::handle capsule);

// What `epilogue=` was given.
struct GivenEpilogue {
  explicit GivenEpilogue(nb::handle given);

  std::shared_ptr<const EpilogueProgram> program;
  nb::tuple arguments;
  bool returns_tuple = false;
};

}  // namespace tilemul::python
