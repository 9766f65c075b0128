// What a config does for a task, counted. Nothing here is fitted.
#pragma once

#include "cuda/sm90/host/board.hpp"
#include "cuda/sm90/host/traits.hpp"

namespace tilemul::cuda::sm90 {

// One block's work on one slab of K. A line is 128 bytes of shared memory.
struct SlabWork {
  double steps = 0;      // A share of one, where a stage has several slabs.
  double consumers = 0;  // That are in their mainloops at once.
  double mmas = 0;
  double tensor_cycles = 0;
  double idle_share = 0;  // Of those, that consumers beyond a group's end pass over.
  double waits = 0;       // Of one consumer, for its wgmmas to finish.

  double lines_read = 0;  // By the wgmmas.
  double lines_written = 0;
  double lines_issued = 0;      // By this block's producer. A multicast brings the others.
  double lines_multicast = 0;   // Of those, weighted by how likely another cluster is to want them too.
  double lines_straddling = 0;  // Of those, the ones that lie across two of L2's lines.
  double lines_gathered = 0;
  double boxes = 0;
  bool has_scales = false;

  // For one thread of every consumer.
  double decoding_instructions = 0;
  bool promotes = false;
  double column_scaled_accums = 0;  // That are promoted with their column's own scale.
  double scale_runs = 0;            // Otherwise, the runs of columns that share one.
};

// One block's work on the result of one tile.
struct TileWork {
  double values = 0;
  double activations = 0;  // For each value. Slow ways to read and store count as some.
  double reduced_values = 0;
  double buffer_waits = 0;  // For a TMA store to free its buffer.
  double late_source_share =
      0;                  // Of the pipeline, for the sources that cannot come before the mainloop ends.
  double ring_bytes = 0;  // For each value.
  bool has_one_consumer = false;
};

// Of the whole multiply, in bytes.
struct Traffic {
  double least_operands = 0;  // Each element once.
  double operands = 0;        // From memory, if a wave's blocks keep in step.
  double reread_weights = 0;  // By an SM beside the other half of L2.
  double tails = 0;           // Of stream-K, which few clusters read at a time.
  double results = 0;         // With the matrix inputs.
  double partial_sums = 0;
  double repacked = 0;
};

struct Workload {
  Board board;
  SlabWork slab;
  TileWork tile;
  Traffic traffic;

  // Of the busiest block.
  double slabs = 0;
  double last_wave_slabs = 0;
  double slabs_in_flight = 0;
  double whole_tiles = 0;
  bool is_split = false;
  bool pingpong = false;
  bool has_cluster_split_k = false;
  bool multicasts = false;
  bool has_strips = false;

  // Of all blocks.
  double all_slabs = 0;
  double busy_share = 0;           // Of the SMs, in a full wave.
  double last_wave_fill = 0;       // As a share of a full wave.
  double least_tensor_cycles = 0;  // With no padding, and every SM at work.
  double launches = 0;
};

[[nodiscard]] Workload workload_of(const Task& task, const KernelConfig& config, const KernelTraits& traits);

}  // namespace tilemul::cuda::sm90
