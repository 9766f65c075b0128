// explain() takes the same steps as making a Plan, and stops before the build.
#include "runtime/explain.hpp"

#include <algorithm>
#include <cmath>

#include "core/checks.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "epilogue/text.hpp"
#include "runtime/backends.hpp"
#include "runtime/selection.hpp"
#include "runtime/staged_request.hpp"
#include "runtime/tuning/tuner.hpp"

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

}  // namespace

Explanation runtime::explain(Backend& backend, const Request& whole, std::string_view forced) {
  const StagedRequest staged(backend, whole);
  const Request& request = staged.multiply();
  Ranking ranking;
  std::string problem = request_text(whole);
  if (has_empty_result(request.problem)) {
    ranking.refusals.push_back({"*", "the result is empty, so there is nothing to compute"});
  } else {
    ranking = permitted_kernels(backend, request, Search::exhaustive);
    if (!forced.empty()) {
      put_first(ranking, backend.find(request, forced));
    } else if (std::optional<Candidate> tuned = tuned_kernel(backend, request)) {
      put_first(ranking, *std::move(tuned));
      problem += "; tuned";
    }
  }
  if (const auto& epilogue = whole.problem.epilogue)
    problem += "\nepilogue:" + program_text(*epilogue->program, "\n  ") + staged.text();
  return {std::move(problem), std::move(ranking.candidates), std::move(ranking.refusals)};
}

Explanation explain(const Problem& problem, const PlanOptions& options) {
  check_problem(problem);
  const DeviceKind kind = problem.device.kind;
  const Request request = runtime::make_request(problem, options, *current_settings(kind));
  return runtime::explain(runtime::backend_for(kind), request, options.kernel);
}

Explanation explain(const Operand& a, const Operand& b, const MutableView& out, const Options& options) {
  const Description call = describe(a, b, out, options);
  return explain(call.problem, call.options);
}

Explanation explain(const Operand& a, const Operand& b, const Groups& groups, const MutableView& out,
                    const Options& options) {
  const Description call = describe(a, b, groups, out, options);
  return explain(call.problem, call.options);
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
