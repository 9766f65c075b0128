// What the commands `tune`, `precompile`, `explain` and `cache` call.
#pragma once

#include <nanobind/nanobind.h>

namespace tilemul::python {

void define_tuning(nanobind::module_& module);

}  // namespace tilemul::python
