// Choosing a kernel: the back end ranks, and the settings filter.
#pragma once

#include <string>
#include <vector>

#include "core/backend.hpp"
#include "core/kernel_filter.hpp"

namespace tilemul::runtime {

// By the setting `backends`.
[[nodiscard]] bool is_allowed(DeviceKind kind, const Settings& settings);

[[nodiscard]] Reduction default_reduction(const Settings& settings, DType input);

// Fills in from the settings what the call left open. A device that is not allowed is an error.
[[nodiscard]] Request make_request(const Problem& problem, const PlanOptions& options,
                                   const Settings& settings);

// The back end's ranking, with what `allow` and `deny` exclude moved to the refusals.
[[nodiscard]] Ranking permitted_kernels(Backend& backend, const Request& request, Search search);

// The permitted kernels, or the best of them. If there is none, an error gives the reasons.
[[nodiscard]] std::vector<Candidate> require_candidates(Backend& backend, const Request& request,
                                                        Search search);
[[nodiscard]] std::string choose_kernel(Backend& backend, const Request& request);

// One line, for logs, errors and explain().
[[nodiscard]] std::string request_text(const Request& request);

// Its end: the reduction mode, and whichever permissions matter.
[[nodiscard]] std::string mode_text(const Request& request);

// One line on standard error.
void warn(std::string_view message);

// An indented line for each distinct reason, each after a line break.
[[nodiscard]] std::string refusals_text(const std::vector<Refusal>& refusals);

}  // namespace tilemul::runtime
