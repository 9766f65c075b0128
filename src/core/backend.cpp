// The one part of a back end that has a default.
#include "core/backend.hpp"

#include "core/text.hpp"

namespace tilemul {

Candidate Backend::find(const Request& request, std::string_view kernel) {
  const Ranking ranking = rank(request, Search::exhaustive);
  std::vector<std::string_view> names;
  for (const Candidate& candidate : ranking.candidates) {
    if (candidate.kernel == kernel) return candidate;
    names.emplace_back(candidate.kernel);
  }
  for (const Refusal& refusal : ranking.refusals) {
    if (matches_pattern(kernel, refusal.kernel)) {
      fail(ErrorCode::unsupported, "kernel '", kernel, "' cannot serve this multiply: ", refusal.reason);
    }
  }
  fail(ErrorCode::invalid_argument, "kernel '", kernel, "' is not a candidate on ",
       name(request.problem.device),
       names.empty() ? "" : concat("; did you mean '", nearest(kernel, names), "'?"));
}

}  // namespace tilemul
