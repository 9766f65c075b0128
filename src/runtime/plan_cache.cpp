// The key of a plan.
#include "runtime/plan_cache.hpp"

namespace tilemul::runtime {
namespace {

auto matching(const Problem& problem, const PlanOptions& options, const Settings& settings) {
  return [&](const auto& entry) {
    return entry.options == options && (entry.settings.get() == &settings || *entry.settings == settings) &&
           entry.value.problem() == problem;
  };
}

}  // namespace

std::optional<Plan> PlanCache::find(const Problem& problem, const PlanOptions& options,
                                    const Settings& settings) {
  return entries_.find(hash(problem), matching(problem, options, settings));
}

void PlanCache::insert(const Plan& plan, const PlanOptions& options,
                       const std::shared_ptr<const Settings>& settings) {
  entries_.insert(hash(plan.problem()), matching(plan.problem(), options, *settings),
                  {plan, options, settings});
}

PlanCache& plan_cache() {
  // A server meets each layer's shape at thousands of batch sizes. Never destroyed, like the back ends.
  static auto* const instance = new PlanCache(16384);
  return *instance;
}

}  // namespace tilemul::runtime
