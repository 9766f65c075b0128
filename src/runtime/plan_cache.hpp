// The most recently used plans. The settings are part of the key, so a change needs no notice, and undoing it
// finds the earlier plans again.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "core/settings.hpp"
#include "runtime/recent_cache.hpp"
#include "tilemul/plan.hpp"

namespace tilemul::runtime {

// Thread-safe. No plan is made or destroyed under its lock.
class PlanCache {
 public:
  explicit PlanCache(std::size_t capacity) : entries_(capacity) {}

  // Allocates nothing.
  [[nodiscard]] std::optional<Plan> find(const Problem& problem, const PlanOptions& options,
                                         const Settings& settings);

  // If another thread has put in the same key meanwhile, its plan stays.
  void insert(const Plan& plan, const PlanOptions& options, const std::shared_ptr<const Settings>& settings);

  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Plan value;
    PlanOptions options;
    std::shared_ptr<const Settings> settings;
  };

  RecentCache<Entry> entries_;
};

// The one behind Plan::cached().
[[nodiscard]] PlanCache& plan_cache();

}  // namespace tilemul::runtime
