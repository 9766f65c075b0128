// A task is a range of items. Small jobs stay on the calling thread.
#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/settings.hpp"
#include "cpu/steps.hpp"
#include "cpu/thread_count.hpp"
#include "cpu/thread_pool.hpp"
#include "formats/host.hpp"

namespace tilemul::cpu {
namespace {

constexpr std::int64_t task_elements = 1 << 15;

class ItemTasks final : public Tasks {
 public:
  explicit ItemTasks(const formats::Job& job) : job_(job), items_(formats::items_of(job).count()) {
    const std::int64_t elements = formats::items_of(job.doing(formats::Pass::fill)).count();
    const std::int64_t item_elements = std::clamp<std::int64_t>(elements / items_, 1, task_elements);
    task_items_ = task_elements / item_elements;
  }

  [[nodiscard]] std::int64_t count() const { return divide_up(items_, task_items_); }

  void run(std::int64_t task, int /*slot*/) const noexcept override {
    formats::run_items(job_, task * task_items_, std::min((task + 1) * task_items_, items_));
  }

 private:
  const formats::Job& job_;
  std::int64_t items_;
  std::int64_t task_items_;
};

}  // namespace

Step conversion_step(const formats::Job& given) {
  return [given](const Frame& frame) {
    formats::Job job = given;
    given.bind(frame, job.params);
    const ItemTasks tasks(job);
    if (tasks.count() == 1) return tasks.run(0, 0);
    const int limit = thread_limit(*current_settings(DeviceKind::cpu));
    run_in_parallel(tasks, tasks.count(), static_cast<int>(std::min<std::int64_t>(tasks.count(), limit)));
  };
}

}  // namespace tilemul::cpu
