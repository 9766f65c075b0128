// The interface of a kernel family: the GEMM kernels that share one structure, such as Hopper's. Each has a
// folder, and the rows of cuda/architecture.cpp list those that a GPU runs. No other code asks which family
// it has.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "cuda/common/host/config.hpp"
#include "cuda/common/host/partials.hpp"
#include "cuda/common/host/task.hpp"
#include "cuda/driver/compiler.hpp"

namespace tilemul::cuda {

class BoundPanel;

// The kernel that a config stands for, in one task.
struct GemmKernel {
  std::string_view refusal{};  // If not empty, why the config cannot serve the task. The rest is then unset.
  int threads = 0;
  int shared_bytes = 0;
  std::size_t max_problems = 1;  // That one launch takes.
  Spans spans{};                 // Of the axes that the epilogue reduces.
  double estimated_seconds = 0;
  std::function<Program()> program{};
  // Fills in the kernel's parameters, and passes them to BoundPanel::launch_gemm().
  std::function<void(std::span<const BoundPanel>)> launch{};
};

using IsPermitted = std::function<bool(const KernelConfig&)>;

struct KernelFamily {
  std::span<const std::string_view> schedules;  // How the names of its kernels begin.

  // Decides how each operand reaches its tensor cores. The others take the task that this gave.
  Task (*lower)(const Request& request, const Hardware& hardware);

  // Best first, by the task alone. Empty if the task is not for this family at all.
  Ranking (*rank)(const Task& task, Search search);

  GemmKernel (*derive)(const Task& task, const KernelConfig& config);

  // Optional. A config for each task that can share a launch, which it marks so, and may make more like the
  // others.
  std::vector<std::optional<KernelConfig>> (*plan_list)(std::span<Task> tasks, const IsPermitted&) = nullptr;

  // No GPU that lists it has run it, so it is off until `tilemul verify` has passed: see
  // cuda/verification.hpp. The setting `allow` can force it on any GPU, so rank() and derive() must refuse
  // one that cannot run it.
  bool needs_verification = false;

  // Such as "sm90".
  [[nodiscard]] std::string_view name() const { return schedules[0].substr(0, schedules[0].find('_')); }
};

}  // namespace tilemul::cuda
