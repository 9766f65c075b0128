// What a config does for a task, counted. Nothing here is fitted.
#pragma once

#include "cuda/plan/blueprint.hpp"

namespace tilemul::cuda {

struct Workload {
  Kind kind = Kind::dense;

  // Of one slab of one block.
  double mmas = 0;
  double consumer_mmas = 0;
  double mma_columns = 0;
  double lines_read = 0;
  double lines_written = 0;
  double lines_issued = 0;
  double cold_lines = 0;
  double narrow_lines = 0;
  double short_lines = 0;  // Of codes, kept values or positions: less than 128 bytes.
  double scales = 0;       // That go through the loaders' registers.
  // What one warp of every consumer does to decode and to promote, and how often each waits for its wgmmas.
  double instructions = 0;
  double exposed_instructions = 0;  // Of one consumer, with none of its own wgmmas in flight.
  double register_mmas = 0;
  double waits = 0;
  double consumers = 0;  // That are in their K loops at once.
  bool promotes = false;

  // Of the busiest block.
  double slabs = 0;
  double last_wave_slabs = 0;
  double slabs_per_step = 0;
  double stages = 0;
  double whole_tiles = 0;
  double partial_tiles = 0;
  double tile_values = 0;
  double joined_values = 0;
  bool joins_blocks = false;
  double stage_lines = 0;
  double epilogue_effort = 0;  // In activations for each value.
  bool pingpong = false;
  bool stores_alone = false;
  bool clustered = false;

  // Of all blocks.
  double products = 0;
  double padding_products = 0;
  double all_lines_read = 0;
  double all_lines_written = 0;
  double memory_bytes = 0;
  double memory_bytes_in_flight = 0;
  double memory_bytes_per_second = 0;
  double busy_share = 0;      // Of the SMs, in a full wave.
  double last_wave_fill = 0;  // As a share of a full wave.
  double reread_weight_bytes = 0;
  double reread_activation_bytes = 0;
  double all_lines_issued = 0;
  double all_instructions = 0;
  double repacked_bytes = 0;
  double launches = 0;
  bool has_strips = false;
};

[[nodiscard]] Workload workload_of(const Task& task, const KernelConfig& config, const Blueprint& blueprint);

}  // namespace tilemul::cuda
