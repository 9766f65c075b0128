// Ranks the menu for a task. The ranking depends on the task alone, never on earlier calls.
//
// Every new kernel costs a compile, and a server sees every M. So for each layer the planner finds the
// winners at a few anchor values of M, and any other M takes the best of its neighbouring anchors' winners.
#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <optional>

#include "cuda/plan/menu.hpp"

namespace tilemul::cuda {

// Thread-safe.
class Planner {
 public:
  static constexpr std::array<std::int64_t, 14> anchors{16,  32,  64,  96,   128,  192,  256,
                                                        384, 512, 768, 1024, 2048, 4096, 8192};

  [[nodiscard]] Ranking rank(const Task& task, Search search);

 private:
  // Null where no item can run.
  using Winners = std::array<std::optional<const MenuItem*>, anchors.size()>;

  struct Layer {
    Task task;
    Winners winners;
  };

  [[nodiscard]] std::vector<const MenuItem*> shortlist(const Task& task);

  std::mutex mutex_;
  std::deque<Layer> recent_;
};

}  // namespace tilemul::cuda
