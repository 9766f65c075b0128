// The cost model: how long a config takes, from how long it keeps each of the GPU's resources busy.
#pragma once

#include "cuda/plan/workload.hpp"

namespace tilemul::cuda {

// Fitted to timings of an H200 by tools/fit.cpp, which treats this as an array of doubles. Memory speed comes
// from the Hardware; the SMs of every Hopper part are alike.
struct CostWeights {
  // Nanoseconds of one SM's time. A line is 128 bytes, or one line of a narrower box.
  double per_mma_column = 0.357;  // Of one wgmma, on the tensor cores.
  double per_mma = 7.63;          // The least that a consumer spends on one.
  double per_step = 104;          // A consumer's barrier wait and release.
  double per_line_read = 0.349;   // From shared memory, by wgmma.
  double per_line_written = 0.516;
  double per_narrow_line = 0.635;  // For each further line that boxes narrower than 128 bytes bring.
  double per_line_issued = 0.484;  // By TMA.
  double per_cold_line = 0.561;    // More for one that comes from memory.
  double load_latency = 1.16e+03;  // From a stage's release until it is full again.
  double per_value = 0.0273;       // To convert and store one result.
  double per_value_alone = 0.041;  // The same, when one consumer does a whole tile.
  double per_activation = 0.0489;
  double per_partial = 0.224;
  double per_short_line = 0.3;
  double per_scale = 0.1;
  double per_instruction = 0.6;        // Of a warp, to decode or promote.
  double per_instruction_alone = 0.9;  // The same, when no other warp fills its stalls.
  double per_exposed_instruction = 0.9;
  double per_register_mma = 10;
  double per_wait = 40;  // For the tensor cores to drain.
  double per_joined_value = 0.02;
  double per_first_line = 0.01;  // Nothing starts until a whole stage has come.
  double per_tile = 1;

  // Picoseconds of the whole GPU's time.
  double memory_share = 0.887;  // Of its speed on paper, that memory delivers.
  double memory_latency = 3.85e+05;
  double idle_sm_share = 0.326;  // What memory loses when few SMs draw on it.
  // What it costs to read an element again from another SM. It is far dearer between clusters.
  double reread_share = 0.339;
  double cluster_reread_share = 0.824;
  double activation_reread_share = 2.7;  // For `a`, against `b`.
  // A large product runs as fast as the power limit allows, so its energy is a time too.
  double energy_per_product = 0.00168;
  double energy_per_pingpong_product = 0.00154;  // Less, when the tensor cores never pause.
  double energy_per_padding = 0.000177;          // A product beyond an edge.
  double energy_per_line_read = 1.07;
  double energy_per_line_written = 2.13;
  double energy_per_memory_byte = 0.00187;
  double energy_per_line_issued = 0.0646;
  double energy_per_instruction = 1;

  // Nanoseconds of each launch.
  double launch = 1.39e+03;
  double late_launch = 331;  // More when the grid is too large to be resident beside its predecessor.
  double cluster_launch = 5.01;
  double finish_launch = 2.16e+03;
  double join_launch = 500;  // With the exchange between the blocks.
  double strips_launch = 2e+03;
};

// The defaults above are those of dense products.
[[nodiscard]] const CostWeights& weights_of(Kind kind);

[[nodiscard]] double estimate_seconds(const Workload& work, const CostWeights& weights);
[[nodiscard]] inline double estimate_seconds(const Workload& work) {
  return estimate_seconds(work, weights_of(work.kind));
}

}  // namespace tilemul::cuda
