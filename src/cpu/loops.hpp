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
// Unfinished sums stay in scratch memory, so the result is written once, and rounded once.
#pragma once

#include "cpu/schedule.hpp"

namespace tilemul::cpu {

// `arguments` are oriented as the schedule's problem is. `workspace` is aligned to a cache line, and has
// scratch.bytes for each thread.
void run_loops(const Schedule& schedule, const Arguments& arguments, std::byte* workspace);

}  // namespace tilemul::cpu
