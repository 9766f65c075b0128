// The classes that cli/verify.py runs the conformance suite with.
#pragma once

#include <nanobind/nanobind.h>

namespace tilemul::python {

void define_verification(nanobind::module_& module);

}  // namespace tilemul::python
