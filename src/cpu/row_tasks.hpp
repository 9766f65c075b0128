// Shares out a layer's pass over independent rows among the threads.
#pragma once

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/settings.hpp"
#include "cpu/thread_count.hpp"
#include "cpu/thread_pool.hpp"
#include "formats/host_device/types.hpp"

namespace tilemul::cpu {

template <class Params>
class RowTasks final : public Tasks {
 public:
  using Pass = void (*)(const Params&, formats::int64 row);

  RowTasks(Pass pass, const Params& params, std::int64_t rows, std::int64_t row_elements)
      : pass_(pass),
        params_(params),
        rows_(rows),
        task_rows_(std::max<std::int64_t>(task_elements / (row_elements + 1), 1)) {}

  void run_all(const Settings& settings) const {
    const std::int64_t count = divide_up(rows_, task_rows_);
    if (count == 1) return run(0, 0);
    run_in_parallel(*this, count, static_cast<int>(std::min<std::int64_t>(count, thread_limit(settings))));
  }

  void run(std::int64_t task, int /*slot*/) const noexcept override {
    const std::int64_t end = std::min((task + 1) * task_rows_, rows_);
    for (std::int64_t row = task * task_rows_; row < end; ++row) pass_(params_, row);
  }

 private:
  static constexpr std::int64_t task_elements = 1 << 16;

  Pass pass_;
  const Params& params_;
  std::int64_t rows_;
  std::int64_t task_rows_;
};

}  // namespace tilemul::cpu
