// How many threads the process should use when the `num_threads` setting does not say.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "core/settings.hpp"

namespace tilemul::cpu {

inline constexpr int max_threads = 1024;

// The processors that this thread may run on, within the control group's quota and OMP_NUM_THREADS.
[[nodiscard]] int default_thread_count();

// What the `num_threads` setting comes to.
[[nodiscard]] inline int thread_limit(const Settings& settings) {
  if (settings.num_threads == 0) return default_thread_count();
  return static_cast<int>(std::min<std::int64_t>(settings.num_threads, max_threads));
}

// The tightest quota, in processors rounded up, on any control group that `membership` (a file like
// /proc/self/cgroup) names or on its ancestors under `root`. Understands both versions of the hierarchy.
[[nodiscard]] std::optional<int> cgroup_quota(const std::string& membership, const std::string& root);

}  // namespace tilemul::cpu
