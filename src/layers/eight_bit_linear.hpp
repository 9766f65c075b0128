// quantize() and linear() as one layer, which has one plan and one block of scratch. An eager decoding step
// is bound by the host, so a converted model calls this instead of the two.
#pragma once

#include <optional>

#include "tilemul/operand.hpp"
#include "tilemul/options.hpp"

namespace tilemul::layers {

// out = x @ w.T + bias, for matrices. x is first rounded to w's dtype, with a scale for each row and each of
// w's blocks along K. For a Packed, quantized_input.hpp says whether it is rounded, and to what.
void eight_bit_linear(const View& x, const Operand& w, const std::optional<View>& bias,
                      const MutableView& out, std::optional<Reduction> given_reduction, Stream stream);

}  // namespace tilemul::layers
