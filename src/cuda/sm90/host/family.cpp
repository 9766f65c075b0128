// The Hopper family: TMA, wgmma and clusters. Its cost model prices each of its candidates.
#include <algorithm>

#include "cuda/common/host/decoder_rules.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/sm90/host/candidates.hpp"
#include "cuda/sm90/host/cost.hpp"

namespace tilemul::cuda::sm90 {
namespace {

Task lower(const Request& request, const Hardware& hardware) {
  return make_task(
      request, hardware,
      {.can_load = has_aligned_lines,
       .mn_major_bits = 16,
       .decodes = decoder_rules,
       .decodes_to_eight_bits = true,
       .decodes_mn_major = true,
       .has_sparse_float8 = true,
       .decoded_mma_k = 16,
       .eight_bit_mma_k = 32,
       .sparse_mma_k = 64,
       .promotion_bytes = 128});  // Hopper's FP8 accumulator loses little over that many products.
}

double seconds_of(const Task& task, const KernelConfig& config, const KernelTraits& traits) {
  return estimate_seconds(workload_of(task, config, traits)) + split_reduction_seconds(task, config);
}

Ranking rank(const Task& task, Search search) {
  if (!suits_wgmma(task)) return {};
  struct Priced {
    KernelConfig config;
    double seconds;
  };
  std::vector<Priced> priced;
  Ranking ranking;
  for (const CandidateConfig& item : candidates(task)) {
    for (const KernelConfig& config : configs_of(item, task)) {
      const KernelTraits traits = traits_of(task, config);
      if (traits.refusal.empty()) {
        priced.push_back({config, seconds_of(task, config, traits)});
      } else if (search == Search::exhaustive) {
        ranking.refusals.push_back({name(config), std::string(traits.refusal)});
      }
    }
  }
  if (search == Search::quick) {
    if (priced.empty()) return rank(task, Search::exhaustive);
    priced = {std::ranges::min(priced, {}, &Priced::seconds)};
  }
  std::ranges::stable_sort(priced, {}, &Priced::seconds);
  for (const auto& [config, seconds] : priced) ranking.candidates.push_back({name(config), seconds});
  return ranking;
}

GemmKernel derive(const Task& task, const KernelConfig& config) {
  const KernelTraits traits = traits_of(task, config);
  if (!traits.refusal.empty()) return {.refusal = traits.refusal};
  return {.threads = traits.threads,
          .shared_bytes = traits.shared_bytes,
          .max_problems = static_cast<std::size_t>(task.is_in_list ? max_list_problems(traits.constants) : 1),
          .spans = spans_of(task, traits.constants),
          .estimated_seconds = seconds_of(task, config, traits),
          .program = [config, traits, code = task.code] { return program_of(config, traits, code); },
          .launch = launcher_of(traits)};
}

constexpr std::array schedules{cooperative, pingpong};

}  // namespace

constinit const KernelFamily family{schedules, lower, rank, derive, plan_list};

}  // namespace tilemul::cuda::sm90
