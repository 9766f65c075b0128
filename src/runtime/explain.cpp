// explain() takes the same steps as making a Plan, and stops before the build.
#include <algorithm>
#include <cmath>

#include "core/problem.hpp"
#include "core/text.hpp"
#include "runtime/backends.hpp"
#include "runtime/selection.hpp"
#include "tilemul/matmul.hpp"

namespace tilemul {
namespace {

constexpr std::size_t runners_up_shown = 4;

std::string candidate_text(const Candidate& candidate) {
  if (candidate.estimated_seconds <= 0) return candidate.kernel;
  return concat(candidate.kernel, " (estimated ", std::round(candidate.estimated_seconds * 1e8) / 100,
                " us)");
}

void put_first(Ranking& ranking, Candidate forced) {
  std::erase_if(ranking.candidates, [&](const Candidate& other) { return other.kernel == forced.kernel; });
  std::erase_if(ranking.refusals, [&](const Refusal& other) { return other.kernel == forced.kernel; });
  ranking.candidates.insert(ranking.candidates.begin(), std::move(forced));
}

Explanation explain_call(const Description& call) {
  const DeviceKind kind = call.problem.device.kind;
  const Request request = runtime::make_request(call.problem, call.options, *current_settings(kind));
  Ranking ranking;
  if (has_empty_result(call.problem)) {
    ranking.refusals.push_back({"*", "the result is empty, so there is nothing to compute"});
  } else {
    Backend& backend = runtime::backend_for(kind);
    ranking = runtime::permitted_kernels(backend, request, Search::exhaustive);
    if (!call.options.kernel.empty()) put_first(ranking, backend.find(request, call.options.kernel));
  }
  return {runtime::request_text(request), std::move(ranking.candidates), std::move(ranking.refusals)};
}

}  // namespace

Explanation explain(const Operand& a, const Operand& b, const MutableView& out, const Options& options) {
  return explain_call(describe(a, b, out, options));
}

Explanation explain(const Operand& a, const Operand& b, const Groups& groups, const MutableView& out,
                    const Options& options) {
  return explain_call(describe(a, b, groups, out, options));
}

std::string to_string(const Explanation& explanation) {
  const std::vector<Candidate>& candidates = explanation.candidates;
  std::string text =
      concat(explanation.problem,
             "\nwould run: ", candidates.empty() ? "no kernel" : candidate_text(candidates.front()));
  const std::size_t shown = std::min(candidates.size(), runners_up_shown + 1);
  if (shown > 1) text += "\nrunners-up:";
  for (std::size_t i = 1; i < shown; ++i) text += "\n  " + candidate_text(candidates[i]);
  if (candidates.size() > shown) text += concat("\n  and ", candidates.size() - shown, " more");
  if (!explanation.refusals.empty()) text += "\nrefused:" + runtime::refusals_text(explanation.refusals);
  return text;
}

}  // namespace tilemul
