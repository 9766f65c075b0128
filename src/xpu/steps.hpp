// The steps of an xpu device. A multiply is one launch, and one more if its epilogue has reductions.
#pragma once

#include <optional>

#include "formats/job.hpp"
#include "xpu/launcher.hpp"

namespace tilemul::xpu {

// A run takes `engine`, unless there is none or block loads refuse its pointers. `tile_rows` is the least of
// their tiles'.
[[nodiscard]] Steps multiply_steps(const Context& context, const Problem& problem, device::Shape shape,
                                   int tile_rows, Launch plain, std::optional<Launch> engine);

// For a job that an epilogue's quantised result has: to quantise float32 values in the workspace, or to fill
// the scales of an empty product.
[[nodiscard]] Step quantizing_step(const Context& context, const formats::Job& job, Handle program);

}  // namespace tilemul::xpu
