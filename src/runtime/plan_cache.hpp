// The most recently used plans. The settings are part of the key, so a change needs no notice, and undoing it
// finds the earlier plans again.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>

#include "core/fork_safe_mutex.hpp"
#include "core/settings.hpp"
#include "tilemul/plan.hpp"

namespace tilemul::runtime {

// Thread-safe. No plan is made or destroyed under its lock.
class PlanCache {
 public:
  explicit PlanCache(std::size_t capacity) : capacity_(capacity) {}

  // Allocates nothing.
  [[nodiscard]] std::optional<Plan> find(const Problem& problem, const PlanOptions& options,
                                         const Settings& settings);

  // If another thread has put in the same key meanwhile, its plan stays.
  void insert(const Plan& plan, const PlanOptions& options, std::shared_ptr<const Settings> settings);

  void clear();

 private:
  struct Entry {
    Plan plan;
    PlanOptions options;
    std::shared_ptr<const Settings> settings;
  };
  using Entries = std::list<Entry>;

  Entries::iterator locate(const Problem& problem, const PlanOptions& options, const Settings& settings);

  std::size_t capacity_;
  ForkSafeMutex mutex_;
  Entries entries_;                                                // Most recently used first.
  std::unordered_multimap<std::size_t, Entries::iterator> index_;  // By the problem's hash.
};

// The one behind Plan::cached().
[[nodiscard]] PlanCache& plan_cache();

}  // namespace tilemul::runtime
