// The checks of a grouped multiply that read its index arrays.
#pragma once

#include "core/backend.hpp"

namespace tilemul::runtime {

// Refuses bad offsets, counts and rows. Entries of `rows` that no group covers may hold anything. Waits for
// `stream`, and so is an error while that is being captured.
void check_indices(Backend& backend, const Problem& problem, const Arguments& arguments, Stream stream);

}  // namespace tilemul::runtime
