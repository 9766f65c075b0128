// Prices menu items with the cost model.
#include "cuda/plan/planner.hpp"

#include <algorithm>

#include "cuda/plan/cost.hpp"

namespace tilemul::cuda {
namespace {

constexpr std::size_t remembered_layers = 256;
constexpr std::size_t neighbours = 2;

struct Priced {
  const MenuItem* item;
  KernelConfig config;
  double seconds;
};

std::vector<const MenuItem*> whole_menu() {
  std::vector<const MenuItem*> items;
  for (const MenuItem& item : menu()) items.push_back(&item);
  return items;
}

// Best first.
std::vector<Priced> price(const Task& task, const std::vector<const MenuItem*>& items,
                          std::vector<Refusal>* refusals = nullptr) {
  std::vector<Priced> priced;
  for (const MenuItem* item : items) {
    for (const KernelConfig& config : configs_of(*item, task)) {
      const Blueprint blueprint = derive(task, config);
      if (blueprint.refusal.empty()) {
        priced.push_back({item, config, estimate_seconds(workload_of(task, config, blueprint))});
      } else if (refusals != nullptr) {
        refusals->push_back({name(config), std::string(blueprint.refusal)});
      }
    }
  }
  std::ranges::stable_sort(priced, {}, &Priced::seconds);
  return priced;
}

Task with_m(Task task, std::int64_t m) {
  task.extents[m_axis] = task.panel[m_axis] = m;
  return task;
}

// What the tasks of one layer have in common. Strides may grow with M, and all that matters about one by now
// is whether it is 0, 1, even or odd.
Task layer_of(const Task& task) {
  Task layer = with_m(task, 0);
  const auto reduce = [](std::int64_t& stride) {
    if (stride != 0 && stride != 1) stride = stride % 2 == 0 ? 2 : 3;
  };
  for (Array* array : {&layer.a.array, &layer.b.array, &layer.out, &layer.bias, &layer.c}) {
    std::ranges::for_each(array->strides, reduce);
    reduce(array->k_stride);
    reduce(array->up_offset);
  }
  return layer;
}

}  // namespace

std::vector<const MenuItem*> Planner::shortlist(const Task& task) {
  const std::int64_t m = task.panel[m_axis];
  const auto above = static_cast<std::size_t>(std::ranges::lower_bound(anchors, m) - anchors.begin());
  const bool settled = above == 0 || (above < anchors.size() && anchors.at(above) == m);
  const std::size_t first = settled ? above : above - std::min(above, neighbours);
  const std::size_t end = settled ? above + 1 : std::min(above + neighbours, anchors.size());

  const Task key = layer_of(task);
  const std::scoped_lock lock(mutex_);
  auto layer = std::ranges::find(recent_, key, &Layer::task);
  if (layer == recent_.end()) {
    if (recent_.size() == remembered_layers) recent_.pop_back();
    layer = recent_.insert(recent_.begin(), {.task = key, .winners = {}});
  }
  std::vector<const MenuItem*> items;
  for (std::size_t anchor = first; anchor < end; ++anchor) {
    std::optional<const MenuItem*>& winner = layer->winners.at(anchor);
    if (!winner) {
      const std::vector<Priced> priced = price(with_m(key, anchors.at(anchor)), whole_menu());
      winner = priced.empty() ? nullptr : priced.front().item;
    }
    if (*winner != nullptr) items.push_back(*winner);
  }
  return items;
}

Ranking Planner::rank(const Task& task, Search search) {
  Ranking ranking;
  const std::vector<Priced> likely = price(task, shortlist(task));
  if (!likely.empty()) ranking.candidates.push_back({name(likely.front().config), likely.front().seconds});
  if (search == Search::quick && !likely.empty()) return ranking;

  for (const Priced& other : price(task, whole_menu(), &ranking.refusals)) {
    if (likely.empty() || other.config != likely.front().config)
      ranking.candidates.push_back({name(other.config), other.seconds});
  }
  return ranking;
}

}  // namespace tilemul::cuda
