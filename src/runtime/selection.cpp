// Choosing a kernel, and saying why.
#include "runtime/selection.hpp"

#include <algorithm>

#include "core/problem.hpp"
#include "core/text.hpp"

namespace tilemul::runtime {
namespace {

// In a weight-only multiply, that of the dense operand.
DType input_dtype(const Problem& problem) {
  return size_bytes(problem.a.dtype) >= size_bytes(problem.b.dtype) ? problem.a.dtype : problem.b.dtype;
}

Reduction default_reduction(const Settings& settings, DType input) {
  if (input == DType::float16) return settings.reduction_float16.value_or(settings.reduction);
  if (input == DType::bfloat16) return settings.reduction_bfloat16.value_or(settings.reduction);
  return settings.reduction;
}

// Empty if the kernel is permitted.
std::string objection_to(const std::string& kernel, const Settings& settings) {
  const auto matches = [&kernel](const std::string& pattern) { return matches_pattern(kernel, pattern); };
  if (const auto denial = std::ranges::find_if(settings.deny, matches); denial != settings.deny.end()) {
    return concat("the setting deny has the pattern '", *denial, "'");
  }
  if (!settings.allow.empty() && std::ranges::none_of(settings.allow, matches)) {
    return concat("the setting allow has only '", join(settings.allow), "'");
  }
  return {};
}

}  // namespace

Request make_request(const Problem& problem, const PlanOptions& options, const Settings& settings) {
  const Reduction reduction = options.reduction.value_or(default_reduction(settings, input_dtype(problem)));
  static_cast<void>(name(reduction));  // Refuses a number that is no enumerator.
  return {problem, reduction, options.tf32.value_or(settings.tf32),
          options.fast_accum.value_or(settings.fast_accum), settings};
}

Ranking permitted_kernels(Backend& backend, const Request& request, Search search) {
  const Settings& settings = request.settings;
  if (settings.allow.empty() && settings.deny.empty()) return backend.rank(request, search);

  Ranking all = backend.rank(request, Search::exhaustive);
  Ranking permitted{{}, std::move(all.refusals)};
  for (Candidate& candidate : all.candidates) {
    if (std::string objection = objection_to(candidate.kernel, settings); objection.empty()) {
      permitted.candidates.push_back(std::move(candidate));
    } else {
      permitted.refusals.push_back({std::move(candidate.kernel), std::move(objection)});
    }
  }
  return permitted;
}

std::string choose_kernel(Backend& backend, const Request& request) {
  Ranking ranking = permitted_kernels(backend, request, Search::quick);
  if (ranking.candidates.empty()) {
    fail(ErrorCode::unsupported, "no kernel serves ", request_text(request), refusals_text(ranking.refusals));
  }
  return std::move(ranking.candidates.front().kernel);
}

std::string request_text(const Request& request) {
  const DType input = input_dtype(request.problem);
  return concat(problem_text(request.problem), "; ", name(request.reduction),
                request.tf32 && input == DType::float32 ? "; tf32" : "",
                request.fast_accum && is_float8(input) ? "; fast_accum" : "");
}

std::string refusals_text(const std::vector<Refusal>& refusals) {
  struct Group {
    const Refusal* first;
    int others;
  };
  std::vector<Group> groups;
  for (const Refusal& refusal : refusals) {
    const auto group =
        std::ranges::find_if(groups, [&](const Group& g) { return g.first->reason == refusal.reason; });
    if (group == groups.end()) {
      groups.push_back({&refusal, 0});
    } else {
      ++group->others;
    }
  }
  std::string text;
  for (const auto& [first, others] : groups) {
    text += concat("\n  ", first->kernel, others > 0 ? concat(" and ", others, " more") : "", ": ",
                   first->reason);
  }
  return text;
}

}  // namespace tilemul::runtime
