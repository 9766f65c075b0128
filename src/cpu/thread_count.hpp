// How many threads the process should use when the `num_threads` setting does not say.
#pragma once

#include <optional>
#include <string>

namespace tilemul::cpu {

inline constexpr int max_threads = 1024;

// The processors that this thread may run on, within the control group's quota and OMP_NUM_THREADS.
[[nodiscard]] int default_thread_count();

// The tightest quota, in processors rounded up, on any control group that `membership` (a file like
// /proc/self/cgroup) names or on its ancestors under `root`. Understands both versions of the hierarchy.
[[nodiscard]] std::optional<int> cgroup_quota(const std::string& membership, const std::string& root);

}  // namespace tilemul::cpu
