#include "cuda/plan/candidates.hpp"

#include <algorithm>

#include "cuda/plan/cost.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {

Ranking rank_candidates(const Task& task, Search) {
  Ranking ranking;
  constexpr Schedule co = Schedule::cooperative, pp = Schedule::pingpong;
  const struct {
    Schedule schedule;
    int rows, columns, slabs;
  } tiles[] = {{co, 8, 32, 4},    {co, 16, 16, 4},   {co, 16, 56, 2},   {co, 32, 32, 2},   {co, 64, 16, 2},
               {co, 64, 64, 2},   {co, 128, 64, 1},  {co, 128, 128, 1}, {co, 128, 256, 1}, {co, 192, 176, 1},
               {co, 256, 128, 1}, {co, 256, 208, 1}, {pp, 64, 128, 1},  {pp, 128, 128, 1}, {pp, 128, 208, 1}};
  for (const auto& tile : tiles)
    for (const auto& cluster : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}})
      for (const bool swapped : {false, true})
        for (const int split : {0, 1, 2}) {
          const KernelConfig config{.schedule = tile.schedule,
                                    .rows = tile.rows,
                                    .columns = tile.columns,
                                    .depth = tile.slabs * 128 / task.input_bytes(),
                                    .cluster_rows = cluster.first,
                                    .cluster_columns = cluster.second,
                                    .swapped = swapped,
                                    .splits = split == 1 ? 3 : task.least_splits,
                                    .stream_k = split == 2 && task.least_splits == 1};
          const Blueprint blueprint = derive(task, config);
          if (blueprint.refusal.empty())
            ranking.candidates.push_back({name(config), estimate_seconds(task, config, blueprint)});
          else
            ranking.refusals.push_back({name(config), std::string(blueprint.refusal)});
        }
  std::ranges::stable_sort(ranking.candidates, {}, &Candidate::estimated_seconds);
  return ranking;
}

}  // namespace tilemul::cuda
