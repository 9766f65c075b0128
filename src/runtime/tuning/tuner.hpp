// The choice of kernel: from the tuning table, else by timing if `autotune` is on, else by the cost model.
#pragma once

#include <optional>
#include <string>

#include "core/backend.hpp"
#include "tilemul/tuning.hpp"

namespace tilemul::runtime {

// The table's kernel, if it is still permitted and can serve this request. Times nothing.
[[nodiscard]] std::optional<Candidate> tuned_kernel(Backend& backend, const Request& request);

struct Choice {
  std::string kernel;
  bool is_provisional = false;  // It would have been tuned, but for a capture.
};

[[nodiscard]] Choice choose_or_tune(Backend& backend, const Request& request, Stream stream);

// Checks and times kernels, and records nothing.
[[nodiscard]] Tuning race(Backend& backend, const Request& request);

}  // namespace tilemul::runtime
