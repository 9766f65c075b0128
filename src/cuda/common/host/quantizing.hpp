// Whether an epilogue's quantised results are made by the multiply, or by a second step from float32.
#pragma once

#include <functional>
#include <optional>

#include "core/backend.hpp"
#include "cuda/driver/hardware.hpp"

namespace tilemul::cuda {

// The best kernel that the request's settings permit, if there is any.
using FindBest = std::function<std::optional<Candidate>(const Request&)>;

// The answer is one for all of them. It never changes a result's bits, given its float32 values.
[[nodiscard]] bool gains_by_quantizing_in_kernel(const Request& request, const Hardware& gpu,
                                                 const FindBest& find_best);

}  // namespace tilemul::cuda
