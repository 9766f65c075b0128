// Choosing a kernel: the back end ranks, and the settings filter.
#pragma once

#include <string>
#include <vector>

#include "core/backend.hpp"

namespace tilemul::runtime {

// Fills in from the settings what the call left open.
[[nodiscard]] Request make_request(const Problem& problem, const PlanOptions& options,
                                   const Settings& settings);

// The back end's ranking, with what `allow` and `deny` exclude moved to the refusals.
[[nodiscard]] Ranking permitted_kernels(Backend& backend, const Request& request, Search search);

// The best permitted kernel. If there is none, an error gives the reasons.
[[nodiscard]] std::string choose_kernel(Backend& backend, const Request& request);

// One line, for logs, errors and explain().
[[nodiscard]] std::string request_text(const Request& request);

// An indented line for each distinct reason, each after a line break.
[[nodiscard]] std::string refusals_text(const std::vector<Refusal>& refusals);

}  // namespace tilemul::runtime
