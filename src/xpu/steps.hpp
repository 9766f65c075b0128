// The steps of an xpu device. A multiply is one launch, with one more for reductions and one for indices.
#pragma once

#include <optional>

#include "formats/job.hpp"
#include "routing/job.hpp"
#include "xpu/launcher.hpp"

namespace tilemul::xpu {

// A run takes `engine`, unless there is none or block loads refuse its pointers. `tile_rows` is the least of
// their tiles'.
[[nodiscard]] Steps multiply_steps(const Context& context, const Problem& problem, device::Shape shape,
                                   int tile_rows, Launch plain, std::optional<Launch> engine);

// For a job of an epilogue's quantised result, or of a layer: to quantise a matrix, or to fill one.
[[nodiscard]] Step quantizing_step(const Context& context, const formats::Job& job, Handle program);

// For a pass of a mixture of experts, other than sort_and_quantize.
[[nodiscard]] Step routing_step(const Context& context, const routing::Job& job, Handle program);

}  // namespace tilemul::xpu
