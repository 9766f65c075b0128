// An SM's parts set the pace of its mainloop. That, memory and the network from L2 set the pace of a wave.
#include "cuda/sm90/host/cost.hpp"

#include <algorithm>
#include <cmath>

namespace tilemul::cuda::sm90 {
namespace {

constexpr double line_bytes = device::sm90::slab_depth_bytes;

// Resources overlap imperfectly, so the whole takes a norm of their times: a little more than the longest.
double overlapped(double order, std::initializer_list<double> times) {
  const double longest = std::max(times);
  if (longest == 0) return 0;
  double sum = 0;
  for (const double time : times) sum += std::pow(time / longest, order);
  return longest * std::pow(sum, 1 / order);
}

// A multiply lowers the clock as far as it keeps the tensor cores busy, whichever kernel runs it.
double cycle_ns(const Workload& work, const CostConstants& constants) {
  const Board& board = work.board;
  const double tensor_ns = work.least_tensor_cycles / board.tensor_share / board.cycles_per_ns;
  const double memory_ns = work.traffic.least_operands / board.memory_bytes_per_ns;
  const double busy = tensor_ns / (std::max(tensor_ns, memory_ns) + constants.launch);
  const double load = board.sm_count * board.tensor_share / board.watts / (132.0 / 700);
  return (1 + constants.throttle * busy * load * load) / board.cycles_per_ns;
}

double slab_ns(const Workload& work, const CostConstants& constants, double cycle) {
  const SlabWork& slab = work.slab;
  const double arithmetic = slab.tensor_cycles / work.board.tensor_share;
  const double promotion =
      slab.column_scaled_accums * constants.per_column_scale + slab.scale_runs * constants.per_scale_run;
  const double tensor_cores = arithmetic * (1 - slab.idle_share) +
                              slab.decoding_instructions * constants.decoding_gap + promotion +
                              slab.lines_gathered * constants.gather_gap;
  // A promoting consumer waits for its own wgmmas. Any other prepares a batch while the last one runs.
  const double own_work = (slab.promotes ? arithmetic + promotion : 0) +
                          slab.decoding_instructions * constants.per_decoding_alone;
  const double consumer =
      own_work / slab.consumers + slab.waits * constants.per_wait + slab.steps * constants.per_step;
  const double warp_scheduler = slab.decoding_instructions * constants.per_decoding;
  const double shared_memory =
      slab.lines_read * constants.per_line_read + slab.lines_written * constants.per_line_written;
  const double copies = slab.lines_gathered * constants.per_line_gathered + slab.boxes * constants.per_box;
  const double refill =
      (constants.load_latency + work.tile.ring_bytes * constants.ring_latency) / work.slabs_in_flight / cycle;
  const double loaders =
      slab.has_scales ? constants.scales_latency * slab.steps / device::sm90::loader_warps / cycle : 0;
  return cycle * overlapped(constants.sm_overlap,
                            {tensor_cores, consumer, warp_scheduler, shared_memory, copies, refill, loaders});
}

double store_cycles(const TileWork& tile, const CostConstants& constants) {
  const double per_value = (tile.has_one_consumer ? constants.per_value_alone : constants.per_value) +
                           tile.activations * constants.per_activation;
  return tile.values * per_value + tile.reduced_values * constants.per_reduced_value +
         tile.buffer_waits * constants.per_buffer_wait + tile.late_source_share * constants.source_overflow;
}

// The mainloops and all stores but the last. Ping-pong hides a store behind the other consumer's mainloop, if
// that is as long.
double sm_ns(const Workload& work, const CostConstants& constants, double cycle) {
  const double earlier_tiles = std::max(work.whole_tiles - (work.is_split ? 0 : 1), 0.0);
  const double loops =
      work.slabs * slab_ns(work, constants, cycle) * (work.is_split ? 1 + constants.split_slowdown : 1);
  const double stores = earlier_tiles * store_cycles(work.tile, constants) * cycle;
  if (!work.pingpong) return loops + stores;
  const double effort =
      earlier_tiles * work.tile.values * work.tile.activations * constants.per_activation * cycle;
  const double lost_share = constants.interference +
                            (work.multicasts ? 0 : constants.unclustered_interference) +
                            (work.has_strips ? constants.strip_interference : 0);
  return std::max(loops + effort * lost_share, (loops + stores) / 2);
}

double memory_ns(const Workload& work, const CostConstants& constants) {
  const Traffic& traffic = work.traffic;
  const double requested = work.all_slabs * (work.slab.lines_issued + work.slab.lines_gathered) * line_bytes;
  // Blocks that wait only for their tensor cores keep in step. At a line for every two cycles, they wait for
  // loads.
  const double pressure =
      std::min(2 * work.slab.lines_written * work.board.tensor_share / work.slab.tensor_cycles, 1.0);
  const double drift = work.slabs * pressure * pressure * (work.multicasts ? constants.cluster_drift : 1);
  const double missed_share =
      drift / (drift + constants.drift_slabs) + (work.has_strips ? constants.strip_miss_share : 0);
  const double bytes = traffic.operands + missed_share * std::max(requested - traffic.operands, 0.0) +
                       traffic.reread_weights * constants.reread_share +
                       traffic.tails * constants.tail_share + traffic.results;
  const double loss = work.has_strips && work.slab.steps >= 1 ? constants.short_read_loss : 0;
  return (1 + loss) * bytes / (constants.memory_share * work.board.memory_bytes_per_ns);
}

double network_ns(const Workload& work, const CostConstants& constants) {
  const SlabWork& slab = work.slab;
  // A multicast of what other clusters read too was measured to save almost nothing.
  const double slab_ns = slab.lines_written * constants.delivery_ns +
                         (slab.lines_issued + slab.lines_gathered) * constants.request_ns +
                         slab.lines_multicast * constants.multicast_ns +
                         slab.lines_straddling * constants.straddle_ns;
  return work.all_slabs / work.board.sm_count * slab_ns;
}

// The last wave, which may be far from full, is priced apart from the others.
double waves_ns(const Workload& work, const CostConstants& constants, double cycle) {
  const double sm = sm_ns(work, constants, cycle);
  const double memory = memory_ns(work, constants);
  const double network = network_ns(work, constants);
  const auto price = [&](double time_share, double work_share, double fill) {
    const double starved = 1 + constants.idle_sm_share * (1 - work.busy_share * fill);
    // Idle SMs leave their power to the others.
    const double boost =
        1 + (cycle * work.board.cycles_per_ns - 1) * constants.boost_share * (1 - work.busy_share * fill);
    return overlapped(constants.wave_overlap,
                      {time_share * sm / boost, work_share * memory * starved, work_share * network});
  };
  const double fill = work.last_wave_fill;
  const double time_share = work.last_wave_slabs / std::max(work.slabs, 1.0);
  const double work_share = time_share * fill / (1 - time_share * (1 - fill));
  return price(1 - time_share, 1 - work_share, 1) + price(time_share, work_share, fill);
}

double launch_ns(const Workload& work, const CostConstants& constants) {
  const Traffic& traffic = work.traffic;
  double ns = constants.launch;
  if (work.busy_share > 0.5) ns += constants.late_launch;
  if (work.multicasts) ns += constants.cluster_launch;
  if (work.slab.has_scales) ns += constants.scales_launch;
  if (work.has_cluster_split_k) ns += constants.cluster_split_k_launch;
  if (work.is_split) ns += constants.finish_launch + traffic.partial_sums * constants.per_partial_byte;
  if (traffic.tails > 0) ns += constants.tails_launch;
  if (traffic.repacked > 0)
    ns += constants.launch + 2 * traffic.repacked / (constants.memory_share * work.board.memory_bytes_per_ns);
  return ns;
}

}  // namespace

double estimate_seconds(const Workload& work, const CostConstants& constants) {
  const double cycle = cycle_ns(work, constants);
  const double last_store_ns = work.is_split ? 0 : store_cycles(work.tile, constants) * cycle;
  return 1e-9 * work.launches *
         (launch_ns(work, constants) + waves_ns(work, constants, cycle) + last_store_ns);
}

}  // namespace tilemul::cuda::sm90
