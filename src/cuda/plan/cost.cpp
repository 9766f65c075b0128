// Prices a workload.
#include "cuda/plan/cost.hpp"

#include <algorithm>
#include <cmath>

namespace tilemul::cuda {
namespace {

// Resources overlap imperfectly. The sixth-order norm of their times fits the whole.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time * time;
  return std::cbrt(std::sqrt(sum));
}

// The slowest of an SM's parts sets its pace.
double slab_ns(const Workload& work, const CostWeights& weights) {
  const double tensor_cores = work.mmas * work.mma_columns * weights.per_mma_column;
  // A promoting consumer does one thing at a time. Any other prepares a batch while the last one runs.
  const double own_mmas =
      std::max(work.consumer_mmas * weights.per_mma, work.promotes ? tensor_cores / work.consumers : 0);
  const double consumer = own_mmas + work.instructions / work.consumers * weights.per_instruction_alone +
                          work.exposed_instructions * weights.per_exposed_instruction +
                          work.waits * weights.per_wait + weights.per_step / work.slabs_per_step;
  const double warp_scheduler = work.instructions * weights.per_instruction +
                                work.register_mmas * weights.per_register_mma +
                                work.scales * weights.per_scale;
  const double shared_memory = work.lines_read * weights.per_line_read +
                               work.lines_written * weights.per_line_written +
                               work.narrow_lines * weights.per_narrow_line;
  const double copy_engine = work.lines_issued * weights.per_line_issued +
                             work.cold_lines * weights.per_cold_line +
                             work.short_lines * weights.per_short_line;
  // One stage is being read, and so is not on its way.
  const double refill = weights.load_latency / ((work.stages - 1) * work.slabs_per_step);
  const double loads = std::max(copy_engine, refill);
  if (work.kind == Kind::dense) return std::max({tensor_cores, consumer, shared_memory, loads});
  return overlapped({tensor_cores, consumer, warp_scheduler, shared_memory, loads});
}

struct Stores {
  double earlier_ns;
  double last_ns;
};

Stores price_stores(const Workload& work, const CostWeights& weights) {
  const double value_ns = (work.stores_alone ? weights.per_value_alone : weights.per_value) +
                          work.epilogue_effort * weights.per_activation;
  const double all_ns =
      work.tile_values * (work.whole_tiles * value_ns + work.partial_tiles * weights.per_partial) +
      work.whole_tiles * (work.joined_values * weights.per_joined_value + weights.per_tile);
  const double last_ns = all_ns / std::max(work.whole_tiles + work.partial_tiles, 1.0);
  return {.earlier_ns = all_ns - last_ns, .last_ns = last_ns};
}

// For all the work, were every wave `fill` full.
double memory_ps(const Workload& work, const CostWeights& weights, double fill) {
  const double reread_bytes =
      work.reread_weight_bytes + work.reread_activation_bytes * weights.activation_reread_share;
  const double bytes = work.memory_bytes +
                       reread_bytes * (work.clustered ? weights.cluster_reread_share : weights.reread_share);
  const double ps_per_byte =
      overlapped({1e12 / (weights.memory_share * work.memory_bytes_per_second),
                  weights.memory_latency / std::max(work.memory_bytes_in_flight * fill, 1e3)});
  return bytes * ps_per_byte * (1 + weights.idle_sm_share * (1 - work.busy_share * fill));
}

double energy_ps(const Workload& work, const CostWeights& weights) {
  const double per_product = work.pingpong && work.whole_tiles > 1 ? weights.energy_per_pingpong_product
                                                                   : weights.energy_per_product;
  return work.products * per_product + work.padding_products * weights.energy_per_padding +
         work.all_lines_read * weights.energy_per_line_read +
         work.all_instructions * weights.energy_per_instruction +
         work.all_lines_issued * weights.energy_per_line_issued +
         work.all_lines_written * weights.energy_per_line_written +
         work.memory_bytes * weights.energy_per_memory_byte;
}

}  // namespace

double estimate_seconds(const Workload& work, const CostWeights& weights) {
  const Stores stores = price_stores(work, weights);
  const double loop_ns = work.slabs * slab_ns(work, weights);
  // Ping-pong hides a store behind the other consumer's K loop, if that is as long. Nothing else hides one.
  const double exposed_ns = work.pingpong ? 0 : stores.earlier_ns;
  const double sm_ns = std::max(loop_ns, (loop_ns + stores.earlier_ns - exposed_ns) / 2);

  // The last wave, which may be far from full, is priced apart from the others.
  const double last_time_share = work.last_wave_slabs / std::max(work.slabs, 1.0);
  const double last_work_share =
      last_time_share * work.last_wave_fill / (1 - last_time_share * (1 - work.last_wave_fill));
  const auto waves_ns = [&](double time_share, double work_share, double fill) {
    return overlapped({time_share * sm_ns, 1e-3 * work_share * memory_ps(work, weights, fill),
                       1e-3 * work_share * energy_ps(work, weights)});
  };
  const double steady_ns = waves_ns(1 - last_time_share, 1 - last_work_share, 1) +
                           waves_ns(last_time_share, last_work_share, work.last_wave_fill);

  const double start_ns =
      weights.launch + (work.busy_share > 0.5 ? weights.late_launch : 0) +
      (work.clustered ? weights.cluster_launch : 0) + (work.joins_blocks ? weights.join_launch : 0) +
      (work.has_strips ? weights.strips_launch : 0) + work.stage_lines * weights.per_first_line;
  const double finish_ns = work.partial_tiles > 0 ? weights.finish_launch : 0;
  const double repack_ns =
      work.repacked_bytes > 0
          ? weights.launch + 2e9 * work.repacked_bytes / (weights.memory_share * work.memory_bytes_per_second)
          : 0;
  return 1e-9 * work.launches * (repack_ns + start_ns + steady_ns + exposed_ns + stores.last_ns + finish_ns);
}

}  // namespace tilemul::cuda
