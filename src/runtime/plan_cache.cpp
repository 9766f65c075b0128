// Plans that leave the cache are moved to a list declared before the lock, and so die after its release.
#include "runtime/plan_cache.hpp"

namespace tilemul::runtime {

PlanCache::Entries::iterator PlanCache::locate(const Problem& problem, const PlanOptions& options,
                                               const Settings& settings) {
  for (auto [place, end] = index_.equal_range(hash(problem)); place != end; ++place) {
    const Entry& entry = *place->second;
    if (entry.options == options && (entry.settings.get() == &settings || *entry.settings == settings) &&
        entry.plan.problem() == problem) {
      return place->second;
    }
  }
  return entries_.end();
}

std::optional<Plan> PlanCache::find(const Problem& problem, const PlanOptions& options,
                                    const Settings& settings) {
  const std::lock_guard lock(mutex_);
  const auto entry = locate(problem, options, settings);
  if (entry == entries_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, entry);
  return entry->plan;
}

void PlanCache::insert(const Plan& plan, const PlanOptions& options,
                       std::shared_ptr<const Settings> settings) {
  Entries outside;
  const Entry& entry = outside.emplace_back(Entry{plan, options, std::move(settings)});
  const std::lock_guard lock(mutex_);
  if (locate(plan.problem(), options, *entry.settings) != entries_.end()) return;
  index_.emplace(hash(plan.problem()), outside.begin());
  entries_.splice(entries_.begin(), outside);
  if (entries_.size() <= capacity_) return;

  const auto oldest = std::prev(entries_.end());
  auto place = index_.equal_range(hash(oldest->plan.problem())).first;
  while (place->second != oldest) ++place;
  index_.erase(place);
  outside.splice(outside.end(), entries_, oldest);
}

void PlanCache::clear() {
  Entries outside;
  const std::lock_guard lock(mutex_);
  index_.clear();
  outside.swap(entries_);
}

PlanCache& plan_cache() {
  // A server meets each layer's shape at thousands of batch sizes. Never destroyed, like the back ends.
  static auto* const instance = new PlanCache(16384);
  return *instance;
}

}  // namespace tilemul::runtime
