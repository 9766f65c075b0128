// Widths come in fine steps, because filling whole waves matters more than anything else about a tile.
// Clusters of four are left out: they strand a tenth of the SMs.
#include "cuda/plan/menu.hpp"

#include <algorithm>

#include "cuda/device/sm90/interface.cuh"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {
namespace {

// The widths on offer for one height, by cluster shape.
struct Family {
  Schedule schedule = Schedule::cooperative;
  int rows = 0;
  bool swapped = false;
  bool splits_k = false;
  std::vector<int> alone{};
  std::vector<int> cluster_2x1{};
  std::vector<int> cluster_1x2{};
};

std::vector<int> from_to(int first, int last) {
  std::vector<int> widths;
  for (int width = first; width <= last; width += 16) widths.push_back(width);
  return widths;
}

std::vector<Family> families() {
  constexpr Schedule pingpong = Schedule::pingpong;
  return {
      // Few rows: narrow tiles put every SM to work streaming weights.
      {.rows = 16, .alone = {8, 16, 24, 32, 40, 48, 56, 64, 80, 112}},
      {.rows = 32, .alone = {8, 16, 24, 32, 40, 48, 56, 64, 80}, .cluster_2x1 = {32, 48, 64}},
      // A tie goes to the earlier item, and of two such tiles the swapped one is a little faster.
      {.rows = 64,
       .swapped = true,
       .alone = {8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 208, 224, 256},
       .cluster_2x1 = {16, 32, 96},
       .cluster_1x2 = {8, 32, 48, 64, 80, 96, 112, 128, 256}},
      {.rows = 64, .alone = {8, 40, 56}},
      {.rows = 64, .alone = from_to(16, 224), .cluster_2x1 = from_to(32, 160), .cluster_1x2 = {64, 128}},
      {.rows = 128,
       .swapped = true,
       .alone = {8, 16, 32, 80, 96, 128, 160, 192, 224, 256},
       .cluster_1x2 = {80, 96, 112, 128}},
      // Many rows.
      {.rows = 128,
       .alone = from_to(48, 256),
       .cluster_2x1 = from_to(64, 256),
       .cluster_1x2 = {112, 128, 192, 224, 256}},
      {.rows = 192, .alone = from_to(96, 192), .cluster_1x2 = {128, 176, 192}},
      {.rows = 256,
       .alone = from_to(96, 208),
       .cluster_2x1 = {176, 192, 208},
       .cluster_1x2 = {128, 176, 192, 208}},
      {.schedule = pingpong,
       .rows = 128,
       .alone = from_to(96, 208),
       .cluster_2x1 = from_to(96, 208),
       .cluster_1x2 = {128, 160, 192, 208}},
      {.schedule = pingpong, .rows = 192, .alone = {96, 112, 128}, .cluster_1x2 = {128}},
      {.schedule = pingpong, .rows = 128, .swapped = true, .alone = {128, 192}},
      // Too few tiles for the SMs, or a badly filled last wave.
      {.rows = 16, .splits_k = true, .alone = {32}},
      {.rows = 32, .splits_k = true, .alone = {32}},
      {.rows = 64, .splits_k = true, .alone = {16, 32, 64}, .cluster_2x1 = {128}},
      {.rows = 64, .swapped = true, .splits_k = true, .alone = {16, 32}},
      {.rows = 128, .splits_k = true, .alone = {128}, .cluster_2x1 = {256}},
  };
}

// A small slab would spend its time on barriers, and read too little of each row for memory's liking.
int depth_of(const KernelConfig& config, const Task& task) {
  const int lines = config.rows + config.columns;
  const int slabs = lines <= 32 ? 4 : lines <= 144 ? 2 : 1;
  return slabs * device::sm90::slab_depth_bytes / task.input_bytes();
}

}  // namespace

std::span<const MenuItem> menu() {
  static const std::vector<MenuItem> items = [] {
    std::vector<MenuItem> all;
    for (const Family& family : families()) {
      const auto add = [&](const std::vector<int>& widths, int cluster_rows, int cluster_columns) {
        for (const int width : widths) {
          all.push_back({.config = {.schedule = family.schedule,
                                    .rows = family.rows,
                                    .columns = width,
                                    .cluster_rows = cluster_rows,
                                    .cluster_columns = cluster_columns,
                                    .swapped = family.swapped},
                         .splits_k = family.splits_k});
        }
      };
      add(family.alone, 1, 1);
      add(family.cluster_2x1, 2, 1);
      add(family.cluster_1x2, 1, 2);
    }
    return all;
  }();
  return items;
}

std::vector<KernelConfig> configs_of(const MenuItem& item, const Task& task) {
  KernelConfig config = item.config;
  config.depth = depth_of(config, task);
  config.splits = task.least_splits;
  if (!item.splits_k) return {config};

  std::vector<KernelConfig> configs;
  const std::int64_t tiles = tile_count(task, config, task.panel);
  const std::int64_t resident = resident_clusters(task, config);
  const std::int64_t splits = std::min(resident / tiles, task.k / config.depth);
  if (task.least_splits == 1 && resident > 0 && tiles % resident != 0 && task.k > config.depth) {
    configs.push_back(config);
    configs.back().stream_k = true;
  }
  if (splits > task.least_splits) {
    config.splits = static_cast<int>(splits);
    configs.insert(configs.begin(), config);
  }
  return configs;
}

}  // namespace tilemul::cuda
