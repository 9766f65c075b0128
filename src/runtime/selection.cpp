// Choosing a kernel, and saying why.
#include "runtime/selection.hpp"

#include <algorithm>
#include <cstdio>

#include "core/device_kinds.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"

namespace tilemul::runtime {
namespace {

// In a weight-only multiply, that of the dense operand.
DType input_dtype(const Problem& problem) {
  return size_bytes(problem.a.dtype) >= size_bytes(problem.b.dtype) ? problem.a.dtype : problem.b.dtype;
}

}  // namespace

Reduction default_reduction(const Settings& settings, DType input) {
  if (input == DType::float16) return settings.reduction_float16.value_or(settings.reduction);
  if (input == DType::bfloat16) return settings.reduction_bfloat16.value_or(settings.reduction);
  return settings.reduction;
}

bool is_allowed(DeviceKind kind, const Settings& settings) {
  const std::string_view backend = config::name(scope_of(kind));
  const auto matches = [backend](const std::string& pattern) { return matches_pattern(backend, pattern); };
  return settings.backends.empty() || std::ranges::any_of(settings.backends, matches);
}

Request make_request(const Problem& problem, const PlanOptions& options, const Settings& settings) {
  if (!is_allowed(problem.device.kind, settings)) {
    fail(ErrorCode::unsupported, "the arrays are on ", name(problem.device),
         ", but the setting backends has only '", join(settings.backends),
         "'; move them, or change the setting");
  }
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

std::vector<Candidate> require_candidates(Backend& backend, const Request& request, Search search) {
  Ranking ranking = permitted_kernels(backend, request, search);
  if (ranking.candidates.empty()) {
    fail(ErrorCode::unsupported, "no kernel serves ", request_text(request), refusals_text(ranking.refusals));
  }
  return std::move(ranking.candidates);
}

std::string choose_kernel(Backend& backend, const Request& request) {
  return require_candidates(backend, request, Search::quick).front().kernel;
}

std::string mode_text(const Request& request) {
  const DType input = input_dtype(request.problem);
  return concat("; ", name(request.reduction), request.tf32 && input == DType::float32 ? "; tf32" : "",
                request.fast_accum && is_float8(input) ? "; fast_accum" : "");
}

std::string request_text(const Request& request) {
  return problem_text(request.problem) + mode_text(request);
}

void warn(std::string_view message) { std::fputs(concat("tilemul: ", message, '\n').c_str(), stderr); }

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
