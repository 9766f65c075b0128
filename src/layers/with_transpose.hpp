// Rounds a matrix to float8_e4m3fn in both orientations, as a linear layer needs to train in FP8.
#pragma once

#include "tilemul/convert.hpp"

namespace tilemul::layers {

// As quantize() takes them, with float32 scales.
struct QuantizedArrays {
  Block block;
  MutableView data;
  MutableView scale;
};

// Gives the bits of quantize(x) and of quantize(x.transposed()). It reads x once if `straight` has blocks of
// 1 x 128 or 128 x 128, `transposed` has the same or 128 x 128, and the rows of both are whole runs of eight.
void quantize_with_transpose(const View& x, const QuantizedArrays& straight,
                             const QuantizedArrays& transposed, Stream stream = {});

}  // namespace tilemul::layers
