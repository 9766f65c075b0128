// Questions for the planner about cases too large to fill. Planning touches no element, so the arrays are
// only addresses. They are dense: of a case's storage only the order counts.
#pragma once

#include <string>
#include <vector>

#include "conformance/harness/trial.hpp"

namespace tilemul::conformance {

[[nodiscard]] std::vector<std::string> names_in(const Explanation& explanation);

// The names that explain() lists, the planner's choice first. Never empty.
[[nodiscard]] std::vector<std::string> candidates_for(const Target& target, const Case& spec);

[[nodiscard]] Description description_for(Device device, const Case& spec);
[[nodiscard]] Plan plan_for(const Target& target, const Case& spec);

// About `count` names, evenly spread. Each `turn` starts one name further on.
[[nodiscard]] std::vector<std::string> sample(const std::vector<std::string>& names, std::size_t count,
                                              std::size_t turn);

}  // namespace tilemul::conformance
