// What tilemul.prepare() needs: a record of the multiplies and layers that any thread makes while it is open.
#pragma once

#include <atomic>

#include "layers/prepare.hpp"
#include "tilemul/problem.hpp"

namespace tilemul::python {

extern std::atomic<bool> is_recording;  // Whether any record is open.

// Adds to each open record. Needs no GIL.
void record(const Description& call);
void record(const layers::SampleLayer& layer);

}  // namespace tilemul::python
