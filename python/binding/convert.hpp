// The functions behind _convert.py and _operands.py.
#pragma once

#include "framework.hpp"

namespace tilemul::python {

void define_conversions(nb::module_& module);

}  // namespace tilemul::python
