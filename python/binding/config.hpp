// The settings' functions, which _config.py presents as attributes.
#pragma once

#include <nanobind/nanobind.h>

namespace tilemul::python {

void define_config(nanobind::module_& module);

}  // namespace tilemul::python
