// Validation of an operand that stands in no product.
#pragma once

#include "tilemul/operand.hpp"

namespace tilemul {

// Its parts' devices, pointers, dtypes, shapes, strides and alignment, by the rules of a multiply. Messages
// call it `subject`. A View may have any dtype and any number of axes. Touches no element.
void check_operand(const char* subject, const Operand& operand);

}  // namespace tilemul
