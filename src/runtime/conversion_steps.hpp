// From a conversion's jobs to steps, for the conversions themselves and for plans that end in one.
#pragma once

#include "core/backend.hpp"
#include "formats/job.hpp"

namespace tilemul::runtime {

// A job with no items adds nothing. A device that converts nothing is an error.
void add_job(Backend& backend, Steps& steps, const formats::Job& job);

// For a quantize_job() with elements. It writes only the scales of blocks that have some.
void add_quantization(Backend& backend, Steps& steps, formats::Job job);

}  // namespace tilemul::runtime
