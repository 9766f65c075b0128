// Ranks the menu for a task. The ranking depends on the task alone, never on earlier calls.
//
// Every new kernel costs a compile, and a server sees every M. So each layer gets a short list of the menu's
// items that between them serve all M well, and a call takes the best of that list.
#pragma once

#include <list>
#include <mutex>

#include "cuda/plan/menu.hpp"

namespace tilemul::cuda {

// Thread-safe.
class Planner {
 public:
  [[nodiscard]] Ranking rank(const Task& task, Search search);

 private:
  struct Shortlist {
    Task layer;
    std::vector<const MenuItem*> items;
  };

  [[nodiscard]] std::vector<const MenuItem*> shortlist(const Task& task);

  std::mutex mutex_;
  std::list<Shortlist> recent_;  // The last used first.
};

}  // namespace tilemul::cuda
