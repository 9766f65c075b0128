// The one loop nest, for every instruction set and type.
//
// It is BLIS's, with the threads on the outermost loops. Each thread takes a tile of the result through all
// of K with packed copies of its own, so no thread ever waits for another:
//
//   for each block of K
//     for each block of columns      pack B; it stays in the second-level cache
//       for each micro-row of A      pack A, the first time; it stays in the first-level cache
//         for each panel of B        the micro-kernel
//         after the last block of K  the epilogue
//
// A Source hides the operands' formats from it, and a Scaler their scales. Unfinished sums stay in scratch
// memory, so the result is written once, and rounded once.
#pragma once

#include "cpu/product.hpp"

namespace tilemul::cpu {

// `scratch` is aligned to a cache line, and has the schedule's scratch.bytes. It is begun anew for each call.
void begin_scratch(std::byte* scratch);
void run_tiles(const Product& product, Range tiles, std::byte* scratch);

}  // namespace tilemul::cpu
