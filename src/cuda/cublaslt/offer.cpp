// Only the library can say whether it has a kernel, so being ranked means being built.
#include "cuda/cublaslt/offer.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "cuda/architecture.hpp"
#include "cuda/common/host/family.hpp"

namespace tilemul::cuda::cublaslt {
namespace {

// With fewer rows or columns a product waits for memory, which our kernels read as fast.
constexpr std::int64_t least_large_extent = 128;
constexpr double typical_clock_hertz = 1.5e9;

bool is_first_choice(const Problem& problem, const Hardware& gpu) {
  const Architecture* architecture = find_architecture(gpu.compute_capability);
  return architecture != nullptr && architecture->tensor_cores == TensorCores::tensor_memory &&
         std::min({problem.m, problem.n, problem.k}) >= least_large_extent;
}

// Such a family is ranked only where it has beaten the default, or is forced.
bool has_verified_kernel(const Ranking& ranking) {
  return !ranking.candidates.empty() && std::ranges::any_of(all_families(), [&](const KernelFamily* family) {
    return family->needs_verification &&
           ranking.candidates.front().kernel.starts_with(concat(family->name(), '_'));
  });
}

bool is_asked_for(const Settings& settings) {
  return std::ranges::any_of(
      settings.allow, [](const std::string& pattern) { return matches_pattern(kernel_name, pattern); });
}

// A roofline, since the library's kernels are unknown to the cost model. They reach about twice the rate of
// mma.sync.
Candidate candidate_for(const Problem& problem, const Hardware& gpu) {
  const auto m = static_cast<double>(problem.m);
  const auto n = static_cast<double>(problem.n);
  const auto k = static_cast<double>(problem.k);
  const double input_bytes = size_bytes(problem.a.dtype);
  const double bytes = (m + n) * k * input_bytes + m * n * size_bytes(problem.out.dtype);
  double seconds = bytes / gpu.memory_bytes_per_second;
  if (const Architecture* architecture = find_architecture(gpu.compute_capability)) {
    const double rate =
        4 / input_bytes * architecture->half_precision_rate * gpu.sm_count * typical_clock_hertz;
    seconds = std::max(seconds, m * n * k / rate);
  }
  return {std::string(kernel_name), seconds * static_cast<double>(problem.batch_count())};
}

// Empty if the library serves the request.
std::string objection_to(Library& library, const Request& request) {
  try {
    static_cast<void>(library.build(request.problem.device.index, translate(request)));
    return {};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported && error.code() != ErrorCode::unavailable) throw;
    return error.what();
  }
}

}  // namespace

void offer(Library& library, const Request& request, const Hardware& gpu, Search search, Ranking& ranking) {
  const bool is_first = is_first_choice(request.problem, gpu) && !has_verified_kernel(ranking);
  std::string objection = is_first || is_asked_for(request.settings)
                              ? objection_to(library, request)
                              : "here it runs only if `kernel` names it or `allow` matches it";
  std::vector<Candidate>& candidates = ranking.candidates;
  if (objection.empty()) {
    candidates.insert(is_first ? candidates.begin() : candidates.end(), candidate_for(request.problem, gpu));
  } else if (search == Search::exhaustive || candidates.empty()) {
    ranking.refusals.push_back({std::string(kernel_name), std::move(objection)});
  }
}

Candidate find(Library& library, const Request& request, const Hardware& gpu) {
  static_cast<void>(build(library, request));
  return candidate_for(request.problem, gpu);
}

Steps build(Library& library, const Request& request) {
  try {
    return library.build(request.problem.device.index, translate(request));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    fail(ErrorCode::unsupported, "kernel=\"", kernel_name, "\" cannot run this multiply: ", error.what());
  }
}

}  // namespace tilemul::cuda::cublaslt
