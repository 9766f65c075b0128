// Prices menu items with the cost model.
#include "cuda/plan/planner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/plan/cost.hpp"

namespace tilemul::cuda {
namespace {

constexpr std::size_t remembered_shortlists = 256;

// Small and large M have separate lists, so that decoding never waits for the longer one to be drawn up. With
// the repacking and finishing kernels, a layer needs at most 16.
constexpr std::int64_t largest_small_m = 128;
constexpr std::size_t small_m_items = 5;
constexpr std::size_t large_m_items = 9;
constexpr std::array<std::int64_t, 8> small_samples{16, 32, 48, 64, 80, 96, 112, 128};
constexpr std::array<std::int64_t, 20> large_samples{160,  192,  224,  256,  320,  384,  448,
                                                     512,  640,  768,  896,  1024, 1280, 1536,
                                                     2048, 2560, 3072, 4096, 6144, 8192};

struct Priced {
  const MenuItem* item;
  KernelConfig config;
  double seconds;
};

std::vector<const MenuItem*> whole_menu(const Task& task) {
  std::vector<const MenuItem*> items;
  for (const MenuItem& item : menu(task)) items.push_back(&item);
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

// What the tasks that share a short list have in common. Strides may grow with M, and all that matters about
// one by now is whether it is 0, 1, even or odd.
Task layer_of(const Task& task) {
  Task layer =
      with_m(task, task.panel[m_axis] <= largest_small_m ? small_samples.back() : large_samples.back());
  const auto reduce = [](std::int64_t& stride) {
    if (stride != 0 && stride != 1) stride = stride % 2 == 0 ? 2 : 3;
  };
  for (Array* array : {&layer.a.array, &layer.b.array, &layer.out, &layer.bias, &layer.c}) {
    std::ranges::for_each(array->strides, reduce);
    reduce(array->k_stride);
    reduce(array->up_offset);
  }
  for (Input* input : {&layer.a, &layer.b}) {
    for (std::optional<FactorArray>* factors : {&input->depth_scale, &input->zeros, &input->line_scale}) {
      if (*factors) (*factors)->array = {.element = (*factors)->array.element};
    }
  }
  return layer;
}

// Greedily takes the item that most shortens the geometric mean of the times at a spread of M.
std::vector<const MenuItem*> draw_up_shortlist(const Task& layer) {
  const bool small = layer.panel[m_axis] <= largest_small_m;
  const auto samples = small ? std::span<const std::int64_t>(small_samples) : large_samples;
  const std::vector<const MenuItem*> items = whole_menu(layer);

  // The logarithm of each item's time over the best time, at each sample.
  constexpr double hopeless = 3;
  std::vector<std::vector<double>> regrets(items.size(), std::vector<double>(samples.size(), hopeless));
  for (std::size_t sample = 0; sample < samples.size(); ++sample) {
    const std::vector<Priced> priced = price(with_m(layer, samples[sample]), items);
    for (const Priced& each : priced) {
      double& regret = regrets[static_cast<std::size_t>(each.item - items.front())][sample];
      regret = std::min(regret, std::log(each.seconds / priced.front().seconds));
    }
  }

  std::vector<double> remaining(samples.size(), hopeless);
  const auto gain = [&](const std::vector<double>& regret) {
    double sum = 0;
    for (std::size_t sample = 0; sample < samples.size(); ++sample) {
      // Servers pad batches to powers of two, so those are the commonest by far.
      const double weight = std::has_single_bit(static_cast<std::uint64_t>(samples[sample])) ? 8 : 1;
      sum += weight * std::max(remaining[sample] - regret[sample], 0.0);
    }
    return sum;
  };
  std::vector<const MenuItem*> chosen;
  while (chosen.size() < (small ? small_m_items : large_m_items)) {
    const auto best = std::ranges::max_element(regrets, {}, gain);
    constexpr double worth_a_compile = 0.02;
    if (gain(*best) < worth_a_compile) break;
    chosen.push_back(items[static_cast<std::size_t>(best - regrets.begin())]);
    for (std::size_t sample = 0; sample < samples.size(); ++sample)
      remaining[sample] = std::min(remaining[sample], (*best)[sample]);
  }
  return chosen;
}

}  // namespace

std::vector<const MenuItem*> Planner::shortlist(const Task& task) {
  // Their menu is short already, and M is not all that changes between calls.
  if (task.grouping) return whole_menu(task);
  // At the largest sample of M, the tiles of so wide a panel could not be counted in 32 bits.
  const std::int64_t batches = task.panel[outer_batch_axis] * task.panel[inner_batch_axis];
  if (batches * (task.panel[n_axis] / 8 + 1) > (1 << 20)) return whole_menu(task);
  const Task layer = layer_of(task);
  std::unique_lock lock(mutex_);
  if (const auto found = std::ranges::find(recent_, layer, &Shortlist::layer); found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return found->items;
  }
  lock.unlock();
  std::vector<const MenuItem*> items = draw_up_shortlist(layer);
  lock.lock();
  recent_.push_front({layer, items});
  if (recent_.size() > remembered_shortlists) recent_.pop_back();
  return items;
}

Ranking Planner::rank(const Task& task, Search search) {
  Ranking ranking;
  const std::vector<Priced> likely = price(task, shortlist(task));
  if (!likely.empty()) ranking.candidates.push_back({name(likely.front().config), likely.front().seconds});
  if (search == Search::quick && !likely.empty()) return ranking;

  for (const Priced& other : price(task, whole_menu(task), &ranking.refusals)) {
    if (likely.empty() || other.config != likely.front().config)
      ranking.candidates.push_back({name(other.config), other.seconds});
  }
  return ranking;
}

}  // namespace tilemul::cuda
