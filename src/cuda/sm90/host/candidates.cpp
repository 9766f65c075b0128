// Widths come in fine steps, because filling whole waves matters more than anything else about a tile.
// Clusters of four are left out: they strand a tenth of the SMs.
#include "cuda/sm90/host/candidates.hpp"

#include <algorithm>

#include "cuda/common/host/partition.hpp"

namespace tilemul::cuda::sm90 {
namespace {

// The widths on offer for one height, by cluster shape.
struct TileShapeSet {
  std::string_view schedule = cooperative;
  int tile_m = 0;
  bool swapped = false;
  bool splits_k = false;
  int slabs = 0;
  int cluster_k = 1;
  int k_slices = 1;
  std::vector<int> alone{};
  std::vector<int> cluster_2x1{};
  std::vector<int> cluster_1x2{};
};

std::vector<int> from_to(int first, int last, int step = 16) {
  std::vector<int> widths;
  for (int width = first; width <= last; width += step) widths.push_back(width);
  return widths;
}

std::vector<TileShapeSet> dense_shapes() {
  return {
      // Few rows: narrow tiles put every SM to work streaming weights.
      {.tile_m = 16, .alone = {8, 16}},
      {.tile_m = 32, .alone = {24, 40, 48, 56, 64, 80, 112}, .cluster_2x1 = {32, 48, 64}},
      // Swapped, a tile's width runs along M, and so can follow it closely.
      {.tile_m = 64, .swapped = true, .alone = from_to(8, 128, 8), .cluster_1x2 = from_to(8, 128, 8)},
      {.tile_m = 64, .swapped = true, .alone = from_to(144, 256), .cluster_1x2 = from_to(144, 256)},
      {.tile_m = 128,
       .swapped = true,
       .alone = from_to(8, 128, 8),
       .cluster_2x1 = from_to(192, 240),
       .cluster_1x2 = from_to(40, 128, 8)},
      {.tile_m = 128, .swapped = true, .alone = from_to(144, 256), .cluster_1x2 = from_to(144, 256)},
      {.tile_m = 192, .swapped = true, .alone = from_to(64, 192), .cluster_1x2 = from_to(80, 192)},
      {.tile_m = 256,
       .swapped = true,
       .alone = from_to(48, 208),
       .cluster_2x1 = from_to(96, 176),
       .cluster_1x2 = from_to(96, 176)},
      {.tile_m = 64, .alone = {8, 40, 56}},
      {.tile_m = 64, .alone = from_to(16, 224), .cluster_2x1 = from_to(32, 160), .cluster_1x2 = {64, 128}},
      // Many rows.
      {.tile_m = 128,
       .alone = from_to(48, 256),
       .cluster_2x1 = from_to(64, 256),
       .cluster_1x2 = from_to(112, 256)},
      {.tile_m = 192,
       .alone = from_to(96, 192),
       .cluster_2x1 = {128, 160, 192},
       .cluster_1x2 = from_to(128, 192)},
      {.tile_m = 256,
       .alone = from_to(96, 208),
       .cluster_2x1 = from_to(128, 208),
       .cluster_1x2 = from_to(128, 208)},
      {.schedule = pingpong,
       .tile_m = 128,
       .alone = from_to(96, 208),
       .cluster_2x1 = from_to(96, 208),
       .cluster_1x2 = {128, 160, 192, 208}},
      {.schedule = pingpong, .tile_m = 192, .alone = {96, 112, 128}, .cluster_1x2 = {128}},
      {.schedule = pingpong,
       .tile_m = 128,
       .swapped = true,
       .alone = {128, 160, 192},
       .cluster_2x1 = {128, 160, 192},
       .cluster_1x2 = {128, 160, 192}},
      // Too few tiles for the SMs, or a badly filled last wave.
      {.tile_m = 64, .swapped = true, .cluster_k = 2, .alone = {16, 32, 48, 64, 96}},
      {.tile_m = 16, .splits_k = true, .alone = {32}},
      {.tile_m = 32, .splits_k = true, .alone = {32}},
      {.tile_m = 64, .splits_k = true, .alone = {16, 32, 64}, .cluster_2x1 = {128}},
      {.tile_m = 64, .swapped = true, .splits_k = true, .alone = {16, 32}},
      {.tile_m = 128,
       .swapped = true,
       .splits_k = true,
       .alone = {64, 96, 160, 192},
       .cluster_1x2 = {160, 192}},
      {.tile_m = 128, .splits_k = true, .alone = {128, 256}, .cluster_2x1 = {128, 256}, .cluster_1x2 = {256}},
  };
}

// Promotion takes two or three times the registers.
std::vector<TileShapeSet> promoting_shapes() {
  return {
      {.tile_m = 16, .slabs = 2, .alone = {80, 112}},
      {.tile_m = 32, .slabs = 2, .alone = {64, 112}},
      {.tile_m = 48, .slabs = 2, .alone = {48, 64, 112, 128}},
      {.tile_m = 64, .swapped = true, .slabs = 4, .alone = {16, 32}},
      {.tile_m = 64, .swapped = true, .slabs = 2, .alone = {16, 32, 48, 64}},
      {.tile_m = 64, .swapped = true, .slabs = 2, .cluster_k = 2, .alone = {16, 32, 64}},
      {.tile_m = 64, .swapped = true, .slabs = 2, .cluster_k = 3, .alone = {16, 32, 64}},
      {.tile_m = 64,
       .swapped = true,
       .slabs = 2,
       .k_slices = 2,
       .alone = {16, 32, 64},
       .cluster_1x2 = {32, 64}},
      {.tile_m = 128, .swapped = true, .slabs = 2, .alone = {16, 32, 64}},
      {.tile_m = 64, .slabs = 4, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 2, .alone = {32, 48, 64, 80, 96, 112, 128, 144}, .cluster_2x1 = {32, 64}},
      {.tile_m = 64,
       .slabs = 2,
       .k_slices = 2,
       .alone = {32, 48, 64, 80, 96, 112, 128},
       .cluster_2x1 = {48, 64, 96, 112, 128}},
      {.tile_m = 128, .slabs = 2, .alone = {32, 48, 64, 80, 96, 112, 128}, .cluster_2x1 = {64, 96, 112, 128}},
      {.tile_m = 128,
       .slabs = 1,
       .alone = from_to(48, 208),
       .cluster_2x1 = from_to(96, 208),
       .cluster_1x2 = from_to(96, 208)},
      {.tile_m = 192,
       .slabs = 1,
       .alone = from_to(64, 128),
       .cluster_2x1 = {96, 112, 128},
       .cluster_1x2 = {80, 96, 112, 128}},
      {.tile_m = 256,
       .slabs = 1,
       .alone = from_to(80, 128),
       .cluster_2x1 = {96, 112, 128},
       .cluster_1x2 = {80, 96, 112, 128}},
      {.tile_m = 128,
       .swapped = true,
       .slabs = 1,
       .alone = from_to(48, 192),
       .cluster_1x2 = from_to(80, 192)},
      {.tile_m = 192, .swapped = true, .slabs = 1, .alone = from_to(80, 128), .cluster_1x2 = {112, 128}},
      {.tile_m = 256,
       .swapped = true,
       .slabs = 1,
       .alone = from_to(64, 128),
       .cluster_1x2 = from_to(80, 128)},
      {.tile_m = 64, .splits_k = true, .alone = {32}},
      {.tile_m = 128, .splits_k = true, .cluster_2x1 = {128}, .cluster_1x2 = {128, 192}},
      {.tile_m = 192, .splits_k = true, .alone = {128}, .cluster_1x2 = {128}},
      {.tile_m = 128, .slabs = 1, .cluster_k = 2, .alone = {64, 80}},
      {.tile_m = 192, .slabs = 1, .cluster_k = 2, .alone = {96, 128}},
  };
}

// Rows run along the weights here and in the next, whichever operand they are. Decoding is the work, so at
// few columns it takes cluster split-K and sliced-K to spread it over all the SMs and their warps.
std::vector<TileShapeSet> decoding_shapes() {
  return {
      {.tile_m = 64, .slabs = 8, .k_slices = 4, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 8, .k_slices = 2, .alone = {16}},
      {.tile_m = 64, .slabs = 8, .cluster_k = 2, .k_slices = 2, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 8, .cluster_k = 2, .k_slices = 4, .alone = {16}},
      {.tile_m = 64, .slabs = 8, .cluster_k = 3, .k_slices = 2, .alone = {16}},
      {.tile_m = 64, .slabs = 4, .alone = {16, 32, 64, 96, 128}},
      {.tile_m = 64, .slabs = 4, .k_slices = 2, .alone = {16, 32, 48, 64}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 2, .k_slices = 2, .alone = {16, 32, 64}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 3, .k_slices = 2, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 8, .alone = {16}},
      {.tile_m = 128, .slabs = 8, .k_slices = 2, .alone = {16}},
      {.tile_m = 128, .slabs = 4, .alone = {16, 32, 64}, .cluster_2x1 = {64}},
      {.tile_m = 128, .slabs = 4, .k_slices = 2, .alone = {16, 32}},
      {.tile_m = 128, .slabs = 4, .cluster_k = 2, .k_slices = 2, .alone = {16}},
      {.tile_m = 192, .slabs = 4, .alone = {64}},
      {.tile_m = 192, .slabs = 4, .cluster_k = 2, .alone = {16, 32}},
      {.tile_m = 256, .slabs = 4, .alone = {16}},
      {.tile_m = 256, .slabs = 2, .alone = {16, 32, 64}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 2, .alone = {96}},
      {.tile_m = 64, .slabs = 2, .alone = from_to(128, 256)},
      {.tile_m = 64, .slabs = 2, .k_slices = 2, .alone = from_to(80, 160)},
      {.tile_m = 64, .slabs = 2, .cluster_k = 2, .alone = {128}},
      {.tile_m = 128, .slabs = 2, .alone = from_to(80, 192, 8), .cluster_2x1 = from_to(112, 192)},
      {.tile_m = 128, .slabs = 2, .cluster_k = 2, .alone = from_to(64, 160)},
      {.tile_m = 192, .slabs = 2, .cluster_k = 2, .alone = from_to(64, 128)},
      {.tile_m = 192, .slabs = 2, .alone = from_to(80, 192), .cluster_2x1 = {128, 160, 192}},
      {.tile_m = 128, .slabs = 1, .alone = {64, 128, 208, 224, 240, 256}, .cluster_2x1 = from_to(208, 256)},
      {.tile_m = 256, .slabs = 2, .alone = from_to(80, 160), .cluster_2x1 = {128, 160}},
      {.tile_m = 256, .slabs = 1, .alone = {64, 128, 160}},
      {.tile_m = 128, .splits_k = true, .slabs = 2, .alone = {128, 160, 192}},
      {.tile_m = 128, .splits_k = true, .slabs = 1, .alone = {256}},
      {.schedule = pingpong, .tile_m = 64, .slabs = 2, .alone = {192, 256}},
  };
}

// Their wgmmas narrow to what a group has, so few widths are needed.
std::vector<TileShapeSet> grouped_decoding_shapes() {
  return {
      {.tile_m = 64, .slabs = 8, .k_slices = 4, .alone = {16}},
      {.tile_m = 64, .slabs = 8, .k_slices = 2, .alone = {16}},
      {.tile_m = 64, .slabs = 8, .cluster_k = 2, .k_slices = 2, .alone = {16}},
      {.tile_m = 64, .slabs = 4, .alone = {16, 32, 64, 128}},
      {.tile_m = 64, .slabs = 4, .k_slices = 2, .alone = {16, 32, 64}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 2, .k_slices = 2, .alone = {16}},
      {.tile_m = 128, .slabs = 8, .k_slices = 2, .alone = {16}},
      {.tile_m = 128, .slabs = 4, .alone = {32}},
      {.tile_m = 128, .slabs = 4, .k_slices = 2, .alone = {16, 32}},
      {.tile_m = 128, .slabs = 4, .cluster_k = 2, .k_slices = 2, .alone = {16}},
      {.tile_m = 128, .slabs = 2, .alone = {64, 128, 160, 192}, .cluster_2x1 = {192}},
      {.tile_m = 128, .slabs = 1, .alone = {128, 256}, .cluster_2x1 = {256}},
      {.tile_m = 192, .slabs = 4, .alone = {16, 32, 64}},
      {.tile_m = 192, .slabs = 2, .alone = {96, 128, 160, 192}},
      {.tile_m = 256, .slabs = 4, .alone = {16, 32}},
      {.tile_m = 256, .slabs = 2, .alone = {32, 64, 96, 128, 144, 160}},
      {.tile_m = 256, .slabs = 1, .alone = {128, 144, 160}},
      {.schedule = pingpong, .tile_m = 64, .slabs = 2, .alone = {192, 256}},
  };
}

// Those that also promote.
std::vector<TileShapeSet> eight_bit_decoding_shapes() {
  return {
      {.tile_m = 64, .slabs = 4, .k_slices = 2, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 2, .k_slices = 2, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 2, .k_slices = 2, .alone = from_to(48, 160)},
      {.tile_m = 64, .slabs = 2, .cluster_k = 2, .k_slices = 2, .alone = {48, 64, 96, 128}},
      {.tile_m = 128, .slabs = 2, .alone = from_to(16, 128)},
      {.tile_m = 128, .slabs = 2, .cluster_k = 2, .alone = from_to(48, 128)},
      {.tile_m = 192, .slabs = 2, .alone = from_to(32, 112)},
      {.tile_m = 128, .slabs = 1, .alone = from_to(64, 192), .cluster_2x1 = from_to(128, 192)},
      {.tile_m = 256, .slabs = 1, .alone = from_to(80, 128), .cluster_2x1 = {112, 128}},
  };
}

// Small tiles were measured to lose by a multicast, and the largest to gain more than the cost model expects.
std::vector<TileShapeSet> sparse_shapes() {
  return {
      {.tile_m = 64, .slabs = 4, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 4, .cluster_k = 2, .alone = {16, 32}},
      {.tile_m = 64, .slabs = 2, .alone = {32, 64, 96, 128, 192}, .cluster_1x2 = {32, 64}},
      {.tile_m = 64, .slabs = 2, .cluster_k = 2, .alone = {64}},
      {.tile_m = 128, .slabs = 4, .alone = {16}},
      {.tile_m = 128, .slabs = 2, .alone = {32, 64, 96, 128, 144, 160, 176, 192}, .cluster_2x1 = {192}},
      {.tile_m = 192, .slabs = 2, .alone = {64, 128, 144}, .cluster_2x1 = {128}},
      {.tile_m = 256, .slabs = 2, .alone = {16, 64, 128}, .cluster_2x1 = {128}},
      {.tile_m = 128, .slabs = 1, .alone = {224, 240}, .cluster_2x1 = {224, 256}},
      {.tile_m = 192, .slabs = 1, .alone = {176}, .cluster_2x1 = {176, 192}},
      {.tile_m = 256, .slabs = 1, .cluster_2x1 = from_to(144, 208), .cluster_1x2 = {176, 192}},
      {.schedule = pingpong, .tile_m = 128, .slabs = 2, .cluster_2x1 = {192}},
  };
}

// For groups and lists.
std::vector<TileShapeSet> grouped_shapes() {
  return {
      {.tile_m = 32, .slabs = 2, .alone = {128}},
      {.tile_m = 64, .swapped = true, .slabs = 4, .alone = {16}},
      {.schedule = pingpong, .tile_m = 64, .swapped = true, .slabs = 2, .alone = {16, 32, 64}},
      {.tile_m = 128, .swapped = true, .slabs = 2, .alone = {16, 32, 64}},
      {.tile_m = 256, .swapped = true, .slabs = 2, .alone = {16}},
      {.tile_m = 256, .swapped = true, .slabs = 1, .alone = {16, 32, 64, 96}},
      {.tile_m = 64, .alone = {128}},
      {.schedule = pingpong, .tile_m = 64, .alone = {128}},
      {.tile_m = 128, .alone = {128, 192, 256}, .cluster_1x2 = {128, 192, 224, 256}},
      {.schedule = pingpong, .tile_m = 128, .alone = {128}, .cluster_1x2 = {128, 160}},
      {.tile_m = 128, .slabs = 2, .alone = {128}},
      {.tile_m = 192, .alone = {128}, .cluster_1x2 = {128}},
      {.tile_m = 128, .swapped = true, .alone = {96, 128}},
      {.tile_m = 256, .swapped = true, .alone = {128}, .cluster_2x1 = {96, 128}},
  };
}

std::vector<TileShapeSet> ragged_k_shapes() {
  std::vector<TileShapeSet> sets = grouped_shapes();
  sets.push_back({.schedule = pingpong, .tile_m = 128, .alone = {192}});
  return sets;
}

// A line costs the loaders more than it costs TMA, so these further tiles are long on the side that TMA
// loads.
std::vector<TileShapeSet> gathering_k_shapes() {
  std::vector<TileShapeSet> sets = grouped_shapes();
  sets.push_back(
      {.schedule = pingpong, .tile_m = 128, .swapped = true, .alone = {192}, .cluster_2x1 = {192}});
  sets.push_back({.schedule = pingpong, .tile_m = 192, .alone = {128}, .cluster_1x2 = {128}});
  sets.push_back({.tile_m = 128, .swapped = true, .alone = {256}, .cluster_2x1 = {256}});
  return sets;
}

std::vector<CandidateConfig> items_of(const std::vector<TileShapeSet>& sets) {
  std::vector<CandidateConfig> items;
  for (const TileShapeSet& set : sets) {
    const auto add = [&](const std::vector<int>& widths, int cluster_m, int cluster_n) {
      for (const int width : widths) {
        items.push_back({.config = {.schedule = set.schedule,
                                    .tile_m = set.tile_m,
                                    .tile_n = width,
                                    .tile_k = set.slabs,
                                    .cluster_m = cluster_m,
                                    .cluster_n = cluster_n,
                                    .swapped = set.swapped,
                                    .cluster_k = set.cluster_k,
                                    .k_slices = set.k_slices},
                         .splits_k = set.splits_k});
      }
    };
    add(set.alone, 1, 1);
    add(set.cluster_2x1, 2, 1);
    add(set.cluster_1x2, 1, 2);
  }
  return items;
}

// A small slab would spend its time on barriers, and read too little of each row for memory's liking.
int depth_of(const KernelConfig& config, const Task& task) {
  const int lines = config.tile_m + config.tile_n;
  const int slabs = config.tile_k > 0 ? config.tile_k : lines <= 32 ? 4 : lines <= 144 ? 2 : 1;
  return task.k_of_bytes(slabs * device::sm90::slab_depth_bytes);
}

}  // namespace

std::span<const CandidateConfig> candidates(const Task& task) {
  static const std::vector<CandidateConfig> dense = items_of(dense_shapes());
  static const std::vector<CandidateConfig> promoting = items_of(promoting_shapes());
  static const std::vector<CandidateConfig> decoding = items_of(decoding_shapes());
  static const std::vector<CandidateConfig> grouped_decoding = items_of(grouped_decoding_shapes());
  static const std::vector<CandidateConfig> eight_bit_decoding = items_of(eight_bit_decoding_shapes());
  static const std::vector<CandidateConfig> sparse = items_of(sparse_shapes());
  static const std::vector<CandidateConfig> grouped = items_of(grouped_shapes());
  static const std::vector<CandidateConfig> ragged_k = items_of(ragged_k_shapes());
  static const std::vector<CandidateConfig> gathering_k = items_of(gathering_k_shapes());
  if (task.a.is_decoded() || task.b.is_decoded())
    return task.input_bits() == 8 ? eight_bit_decoding : task.has_strips() ? grouped_decoding : decoding;
  if (task.a.positions || task.b.positions) return sparse;
  if (task.b.gathers_rows) return gathering_k;
  if (task.has_ragged_k()) return ragged_k;
  if (task.grouping || task.is_in_list) return grouped;
  return task.promotion_depth > 0 ? promoting : dense;
}

std::vector<KernelConfig> configs_of(const CandidateConfig& item, const Task& task) {
  KernelConfig config = item.config;
  config.tile_k = depth_of(config, task);
  config.splits = task.least_splits;
  if (task.b.must_be_left()) config.swapped = true;
  if (!item.splits_k) return {config};

  std::vector<KernelConfig> configs;
  const std::int64_t tiles = tile_count(task, config, task.panel);
  const std::int64_t resident = resident_clusters(task, config);
  const std::int64_t splits = std::min(resident / tiles, task.k / config.tile_k);
  if (task.least_splits == 1 && resident > 0 && tiles % resident != 0 && task.k > config.tile_k) {
    configs.push_back(config);
    configs.back().stream_k = true;
  }
  if (splits > task.least_splits) {
    config.splits = static_cast<int>(splits);
    configs.insert(configs.begin(), config);
  }
  return configs;
}

}  // namespace tilemul::cuda::sm90
