#include "cpu/thread_count.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "core/arithmetic.hpp"

namespace tilemul::cpu {
namespace {

// "max" in version 2, and -1 in version 1, mean that there is no quota.
std::optional<int> quota_in(const std::string& folder) {
  std::int64_t quota_us = 0;
  std::int64_t period_us = 0;
  if (std::ifstream both(folder + "/cpu.max"); both) {
    both >> quota_us >> period_us;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota_us;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period_us;
  }
  if (quota_us <= 0 || period_us <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(divide_up(quota_us, period_us), max_threads));
}

int allowed_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<int> cgroup_quota(const std::string& membership, const std::string& root) {
  std::optional<int> tightest;
  std::ifstream file(membership);
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container sees its own group as the root, whatever the path says, so the walk goes all the way up.
    const std::string mount = controllers.empty() ? root : root + "/cpu";
    for (std::size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (const auto quota = quota_in(mount + path)) tightest = std::min(*quota, tightest.value_or(*quota));
    }
  }
  return tightest;
}

int default_thread_count() {
  static const int quota = cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(max_threads);
  long count = std::min(allowed_processors(), quota);
  // The variable is OpenMP's, and may be a list whose first entry is for the outermost level.
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {  // NOLINT(concurrency-mt-unsafe)
    if (const long asked = std::strtol(text, nullptr, 10); asked > 0) count = std::min(count, asked);
  }
  return static_cast<int>(std::max(count, 1L));
}

}  // namespace tilemul::cpu
