// The cost model: how long a config takes, from how long it keeps each of the GPU's resources busy.
#pragma once

#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {

// Fitted to timings of an H200 by tools/fit.cpp, which treats this as an array of doubles. Memory speed comes
// from the Hardware; the SMs of every Hopper part are alike.
struct CostWeights {
  // Nanoseconds of one SM's time.
  double per_mma_column = 0.348;    // Of one wgmma, on the tensor cores.
  double per_mma = 12.7;            // The least that a consumer spends on one.
  double per_step = 42.2;           // A consumer's barrier wait and release.
  double per_line_read = 0.485;     // 128 bytes of shared memory, by wgmma.
  double per_line_written = 0.274;  // The same, by TMA.
  double per_line_issued = 0.785;   // A line of a box, however short.
  double per_box = 0.355;
  double per_line_arriving = 0.374;   // From L2.
  double per_cold_line = 0.251;       // More for one that comes from memory.
  double load_latency = 683;          // From a stage's release until it is full again.
  double multicast_latency = 67.5;    // More of that in a cluster.
  double per_tile = 9.79;             // Between two K loops of one consumer.
  double per_value = 0.0399;          // To convert and store one result.
  double per_value_alone = 0.044;     // The same, when one consumer does a whole tile.
  double transposed_share = 0.00536;  // How much more a transposed store takes.
  double per_activation = 0.000571;
  double exposed_share = 0.377;  // Of the stores between K loops, what no other resource can use.
  double per_partial = 0.325;

  // Picoseconds of the whole GPU's time.
  double l2_per_byte = 0.012;
  double memory_share = 0.84;  // Of its speed on paper, that memory delivers.
  // For an operand that both halves of L2 ask for. Neighbouring blocks share a path, and their requests
  // merge; neighbouring clusters do not.
  double reread_share = 0.192;
  double cluster_reread_share = 1.12;
  double activation_reread_share = 1.46;  // How much of that applies to `a`, which is usually in L2.
  double cluster_l2_factor = 3.54;
  double shallow_stage_share = 0.00164;  // What memory loses when a stage takes only 128 bytes of each row.
  double memory_latency = 4.59e+05;
  double idle_sm_share = 0.238;  // What memory loses when few SMs draw on it.
  // A large product runs as fast as the power limit allows, so its energy is a time too.
  double energy_per_product = 0.000216;
  double energy_per_padding = 0.00208;  // A product with the zeros beyond an edge.
  double energy_per_shared_byte = 0.00911;
  double energy_per_line_issued = 4.43;
  double energy_per_l2_byte = 0.000152;
  double energy_per_memory_byte = 0.0083;
  double finish_per_byte = 0.0134;

  // Nanoseconds of each launch.
  double launch = 1.53e+03;
  double cluster_launch = 94.9;
  double first_stage_per_byte = 0.00178;
  double finish_launch = 2.63e+03;

  // Resources overlap imperfectly: times combine as a norm of this order.
  double overlap = 4.71;
};

// What a config does, counted. Nothing here is fitted.
struct Workload {
  // Of one slab of one block.
  double mmas = 0;
  double consumer_mmas = 0;
  double mma_columns = 0;
  double lines_read = 0;
  double lines_written = 0;
  double lines_issued = 0;
  double boxes = 0;
  double cold_lines = 0;

  // Of the busiest block.
  double slabs = 0;
  double last_wave_slabs = 0;
  double slabs_per_step = 0;
  double stages = 0;
  double whole_tiles = 0;
  double partial_tiles = 0;
  double tile_values = 0;
  double epilogue_effort = 0;  // In activations for each value.
  bool pingpong = false;
  bool stores_alone = false;
  bool transposed = false;
  bool clustered = false;

  // Of all blocks.
  double products = 0;
  double padding_products = 0;
  double shared_bytes = 0;
  double l2_bytes = 0;
  double memory_bytes = 0;
  double memory_bytes_in_flight = 0;
  double memory_bytes_per_second = 0;
  double busy_share = 0;      // Of the SMs, in a full wave.
  double last_wave_fill = 0;  // As a share of a full wave.
  double reread_weight_bytes = 0;
  double reread_activation_bytes = 0;
  double all_lines_issued = 0;
  double partial_bytes = 0;
  double repacked_bytes = 0;
  double launches = 0;
};

[[nodiscard]] Workload workload_of(const Task& task, const KernelConfig& config, const Blueprint& blueprint);

[[nodiscard]] double estimate_seconds(const Workload& work, const CostWeights& weights = {});

}  // namespace tilemul::cuda
