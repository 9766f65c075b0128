// Counts a config's work, and prices it.
#include "cuda/plan/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {
namespace {

using device::Walk;
using device::sm90::Constants;
using device::sm90::slab_depth_bytes;

constexpr double mmas_per_slab = 4;

void count_slab(const Constants& kernel, Workload& work) {
  const int blocks = divide_up(kernel.tiling.rows, device::sm90::mma_rows);
  work.mmas = blocks * mmas_per_slab;
  work.consumer_mmas = kernel.row_blocks * mmas_per_slab;
  work.mma_columns = kernel.mma_columns;
  work.lines_read = blocks * (device::sm90::mma_rows + kernel.mma_columns);
  work.lines_written = static_cast<double>(kernel.slab_bytes) / slab_depth_bytes;
  for (int index = 0; index < kernel.plane_count; ++index) {
    work.boxes += kernel.planes[index].boxes;
    work.lines_issued += kernel.planes[index].boxes * kernel.planes[index].slice_lines;
  }
}

// The instructions that the epilogue adds to a plain TMA store, in units of one activation.
double epilogue_effort(const Constants& kernel) {
  const auto of_addend = [](device::Addend addend) {
    if (addend.walk == Walk::absent) return 0.0;
    return addend.walk == Walk::strided ? 2.0 : addend.walk == Walk::pairs ? 1.0 : 0.1;
  };
  const device::Formula& formula = kernel.formula;
  return (formula.activation > device::Activation::relu ? 1.0 : 0.0) + of_addend(formula.bias) +
         of_addend(formula.c) + (kernel.store.by_tma ? 0.0 : 2.0) +
         (device::size_of(formula.out) == 2 ? 0.0 : 0.4);
}

// Each wave reads the operands of the patch that it covers. L2 keeps what the next wave of the band needs, if
// the band is small enough.
double operand_bytes_from_memory(const Task& task, const KernelConfig& config, const Deal& dealt) {
  const device::TileOrder& order = dealt.work.order;
  const auto line_bytes = static_cast<double>(task.k * task.input_bytes());
  const double a_bytes = static_cast<double>(task.panel[m_axis]) * line_bytes;
  const double b_bytes = static_cast<double>(task.panel[n_axis] * task.b.halves) * line_bytes;
  const bool bands_of_m = order.bands_of_rows != config.swapped;
  const double banded_bytes = bands_of_m ? a_bytes : b_bytes;
  const double bands = order.last_band + 1;
  const double waves_per_band =
      std::max(1.0, static_cast<double>(order.band_tiles.value()) / resident_clusters(task, config));
  const double kept = std::min(1.0, 0.3 * static_cast<double>(task.hardware.l2_bytes) * bands / banded_bytes);
  return banded_bytes * (kept + (1 - kept) * waves_per_band) + (bands_of_m ? b_bytes : a_bytes) * bands;
}

double norm(double order, std::initializer_list<double> times) {
  const double longest = std::max(times);
  if (longest == 0) return 0;
  double sum = 0;
  for (const double time : times) sum += std::pow(time / longest, order);
  return longest * std::pow(sum, 1 / order);
}

}  // namespace

Workload workload_of(const Task& task, const KernelConfig& config, const Blueprint& blueprint) {
  const Constants& kernel = blueprint.constants;
  const Deal dealt = deal(task, config, task.panel);
  const device::WorkPlan& plan = dealt.work;
  const auto clusters = static_cast<device::uint32>(std::max(dealt.clusters, 1));

  Workload work;
  count_slab(kernel, work);
  const double share_waves = divide_up(plan.shares, clusters);
  work.whole_tiles = divide_up(plan.whole_tiles, clusters);
  work.partial_tiles = share_waves * (plan.share_steps.remainder(plan.tile_pitch_steps.value()) != 0 ? 2 : 1);
  work.slabs_per_step = kernel.slabs;
  work.slabs = (work.whole_tiles * plan.tile_steps + share_waves * plan.share_steps.value()) * kernel.slabs;
  work.last_wave_slabs = (plan.shares > 0 ? plan.share_steps.value() : plan.tile_steps) * kernel.slabs;
  work.last_wave_fill = ((plan.whole_tiles + plan.shares - 1) % clusters + 1.0) / clusters;
  work.stages = kernel.stages;
  work.tile_values = kernel.tiling.rows * kernel.tiling.columns;
  work.epilogue_effort = epilogue_effort(kernel);
  work.pingpong = kernel.pingpong;
  work.stores_alone = kernel.pingpong || kernel.consumers == 1;
  work.transposed = kernel.store.transposed;
  work.clustered = config.cluster_blocks() > 1;

  // Products are counted in 16-bit units, so that a slab's wgmmas cost the same in every type.
  const auto batches = static_cast<double>(task.panel[outer_batch_axis] * task.panel[inner_batch_axis]);
  const auto results =
      batches * static_cast<double>(task.panel[m_axis]) * static_cast<double>(task.panel[n_axis]);
  const double all_slabs = (static_cast<double>(plan.whole_tiles) + plan.shared_tiles) * plan.tile_steps *
                           kernel.slabs * config.cluster_blocks();
  const double busy_sms = clusters * config.cluster_blocks();
  work.products = results * task.b.halves * static_cast<double>(task.k * task.input_bytes()) / 2;
  work.padding_products =
      all_slabs * work.mmas * device::sm90::mma_rows * kernel.mma_columns * 16 - work.products;
  work.shared_bytes = all_slabs * (work.lines_read + work.lines_written) * slab_depth_bytes;
  work.l2_bytes = all_slabs * slab_depth_bytes *
                  (static_cast<double>(config.rows) / config.cluster_columns +
                   static_cast<double>(config.columns) / config.cluster_rows);
  const double operand_bytes = batches * operand_bytes_from_memory(task, config, dealt);
  work.memory_bytes = operand_bytes + results * device::size_of(kernel.formula.out);
  work.memory_bytes_in_flight =
      busy_sms * kernel.stages * kernel.slabs * operand_bytes / std::max(all_slabs, 1.0);
  work.memory_bytes_per_second = task.hardware.memory_bytes_per_second;
  work.busy_share = busy_sms / task.hardware.sm_count;
  work.cold_lines = operand_bytes / std::max(all_slabs, 1.0) / slab_depth_bytes;
  // Each further cluster that reads an element is as likely to sit by one half of L2 as by the other.
  const auto reread_bytes = [&](const Input& input) {
    const double bytes = batches * static_cast<double>(task.panel[input.axis] * input.halves) *
                         static_cast<double>(task.k * task.input_bytes());
    return bytes * (1 - std::exp2(static_cast<double>(1 - readers_of(input, task, config, task.panel))));
  };
  work.reread_weight_bytes = reread_bytes(task.b);
  work.reread_activation_bytes = reread_bytes(task.a);
  work.all_lines_issued = all_slabs * work.lines_issued;
  work.partial_bytes = static_cast<double>(dealt.partial_bytes) * work.products /
                       std::max(work.products + work.padding_products, 1.0);
  work.repacked_bytes = static_cast<double>(repacked(task, task.a, task.panel).bytes +
                                            repacked(task, task.b, task.panel).bytes);
  work.launches = 1;
  for (std::size_t axis = 0; axis < task.panel.size(); ++axis) {
    work.launches *= static_cast<double>(divide_up(task.extents[axis], task.panel[axis]));
  }
  return work;
}

double estimate_seconds(const Workload& work, const CostWeights& weights) {
  const CostWeights& w = weights;
  // One stage is being read, and so is not on its way.
  const double refill_ns = (w.load_latency + (work.clustered ? w.multicast_latency : 0)) /
                           ((work.stages - 1) * work.slabs_per_step);
  const double slab_ns =
      std::max({work.mmas * work.mma_columns * w.per_mma_column,
                work.consumer_mmas * w.per_mma + w.per_step / work.slabs_per_step,
                work.lines_read * w.per_line_read + work.lines_written * w.per_line_written,
                work.lines_issued * w.per_line_issued + work.boxes * w.per_box,
                work.lines_written * w.per_line_arriving + work.cold_lines * w.per_cold_line, refill_ns});
  const double loop_ns = work.slabs * slab_ns;

  const double value_ns =
      (work.stores_alone ? w.per_value_alone : w.per_value) * (work.transposed ? 1 + w.transposed_share : 1) +
      work.epilogue_effort * w.per_activation;
  const double store_ns = w.per_tile + work.tile_values * value_ns;
  const double stores_ns =
      work.whole_tiles * store_ns + work.partial_tiles * (w.per_tile + work.tile_values * w.per_partial);
  const double last_store_ns = stores_ns / std::max(work.whole_tiles + work.partial_tiles, 1.0);
  // Ping-pong hides a store behind the other consumer's K loop, if that is as long.
  const double earlier_stores_ns = stores_ns - last_store_ns;
  const double exposed_share = work.pingpong ? 0 : std::min(w.exposed_share, 1.0);
  const double sm_ns = work.pingpong ? std::max(loop_ns, (loop_ns + earlier_stores_ns) / 2)
                                     : loop_ns + (1 - exposed_share) * earlier_stores_ns;

  const double stream_ps_per_byte = 1e12 / (w.memory_share * work.memory_bytes_per_second);
  const double reread_bytes =
      work.reread_weight_bytes + work.reread_activation_bytes * w.activation_reread_share;
  const double memory_bytes = work.memory_bytes * (1 + w.shallow_stage_share / work.slabs_per_step) +
                              reread_bytes * (work.clustered ? w.cluster_reread_share : w.reread_share);
  const double l2_ps = work.l2_bytes * w.l2_per_byte * (work.clustered ? w.cluster_l2_factor : 1);
  const double energy_ps =
      work.products * w.energy_per_product + work.padding_products * w.energy_per_padding +
      work.shared_bytes * w.energy_per_shared_byte + work.l2_bytes * w.energy_per_l2_byte +
      work.memory_bytes * w.energy_per_memory_byte + work.all_lines_issued * w.energy_per_line_issued;

  // The last wave, which may be far from full, is priced apart from the others.
  const double last_time_share = work.last_wave_slabs / std::max(work.slabs, 1.0);
  const double last_work_share =
      last_time_share * work.last_wave_fill / (1 - last_time_share * (1 - work.last_wave_fill));
  const auto waves_ns = [&](double time_share, double work_share, double fill) {
    const double memory_ps =
        memory_bytes * (1 + w.idle_sm_share * (1 - work.busy_share * fill)) *
        norm(w.overlap,
             {stream_ps_per_byte, w.memory_latency / std::max(work.memory_bytes_in_flight * fill, 1e3)});
    const double shared_ps = norm(w.overlap, {memory_ps, energy_ps, l2_ps});
    return norm(w.overlap, {time_share * sm_ns, 1e-3 * work_share * shared_ps});
  };
  const double steady_ns = waves_ns(1 - last_time_share, 1 - last_work_share, 1) +
                           waves_ns(last_time_share, last_work_share, work.last_wave_fill);

  const double start_ns =
      w.launch + (work.clustered ? w.cluster_launch : 0) +
      work.lines_written * slab_depth_bytes * work.slabs_per_step * w.first_stage_per_byte;
  const double finish_ns =
      work.partial_tiles > 0 ? w.finish_launch + 1e-3 * work.partial_bytes * w.finish_per_byte : 0;
  const double repack_ns =
      work.repacked_bytes > 0 ? w.launch + 2e-3 * work.repacked_bytes * stream_ps_per_byte : 0;
  return 1e-9 * work.launches *
         (repack_ns + start_ns + steady_ns + exposed_share * earlier_stores_ns + last_store_ns + finish_ns);
}

}  // namespace tilemul::cuda
