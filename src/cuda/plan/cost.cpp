// Counts a config's work, and prices it.
#include "cuda/plan/cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/plan/work.hpp"

namespace tilemul::cuda {
namespace {

using device::sm90::Constants;
using device::sm90::slab_depth_bytes;

constexpr double mmas_per_slab = 4;

void count_slab(const Task& task, const Constants& kernel, Workload& work) {
  const int blocks = divide_up(kernel.tiling.rows, device::sm90::mma_rows);
  work.mmas = blocks * mmas_per_slab;
  work.consumer_mmas = kernel.row_blocks * mmas_per_slab;
  work.mma_columns = kernel.mma_columns;
  work.lines_read = blocks * (device::sm90::mma_rows + kernel.mma_columns);
  for (int index = 0; index < kernel.plane_count; ++index) {
    const device::sm90::Plane& plane = kernel.planes[index];
    const int extent = plane.boxes * plane.box_extent;
    const auto inside = static_cast<double>(task.panel[plane.is_weight ? n_axis : m_axis]);
    const double loaded_share = plane.mn_major ? 1 : std::min(inside / extent, 1.0);
    work.lines_written += extent * loaded_share;
    if (plane.mn_major) work.narrow_lines += plane.boxes * 64 - extent;
    work.lines_issued += plane.boxes * plane.slice_lines * loaded_share;
  }
}

// The instructions that the epilogue adds to a plain TMA store, in units of one activation.
double epilogue_effort(const Constants& kernel) {
  const auto of_addend = [](device::Addend addend) {
    constexpr std::array by_walk{0.0, 0.5, 0.1, 1.0, 2.0};  // Absent, per row, per column, pairs, strided.
    return by_walk.at(static_cast<std::size_t>(addend.walk));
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

// Resources overlap imperfectly. The sixth-order norm of their times fits the whole.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time * time;
  return std::cbrt(std::sqrt(sum));
}

// The slowest of an SM's parts sets its pace.
double slab_ns(const Workload& work, const CostWeights& weights) {
  const double tensor_cores = work.mmas * work.mma_columns * weights.per_mma_column;
  const double consumer = work.consumer_mmas * weights.per_mma + weights.per_step / work.slabs_per_step;
  const double shared_memory = work.lines_read * weights.per_line_read +
                               work.lines_written * weights.per_line_written +
                               work.narrow_lines * weights.per_narrow_line;
  const double copy_engine =
      work.lines_issued * weights.per_line_issued + work.cold_lines * weights.per_cold_line;
  // One stage is being read, and so is not on its way.
  const double refill = weights.load_latency / ((work.stages - 1) * work.slabs_per_step);
  return std::max({tensor_cores, consumer, shared_memory, copy_engine, refill});
}

struct Stores {
  double earlier_ns;
  double last_ns;
};

Stores price_stores(const Workload& work, const CostWeights& weights) {
  const double value_ns = (work.stores_alone ? weights.per_value_alone : weights.per_value) +
                          work.epilogue_effort * weights.per_activation;
  const double all_ns =
      work.tile_values * (work.whole_tiles * value_ns + work.partial_tiles * weights.per_partial);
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
         work.all_lines_issued * weights.energy_per_line_issued +
         work.all_lines_written * weights.energy_per_line_written +
         work.memory_bytes * weights.energy_per_memory_byte;
}

}  // namespace

Workload workload_of(const Task& task, const KernelConfig& config, const Blueprint& blueprint) {
  const Constants& kernel = blueprint.constants;
  const Deal dealt = deal(task, config, task.panel);
  const device::WorkPlan& plan = dealt.work;
  const auto clusters = static_cast<device::uint32>(std::max(dealt.clusters, 1));

  Workload work;
  count_slab(task, kernel, work);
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
  work.all_lines_read = all_slabs * work.lines_read;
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
  work.all_lines_written = all_slabs * work.lines_written;
  work.all_lines_issued = all_slabs * work.lines_issued;
  work.repacked_bytes = static_cast<double>(repacked_bytes(task, task.panel));
  work.launches = 1;
  for (std::size_t axis = 0; axis < task.panel.size(); ++axis) {
    work.launches *= static_cast<double>(divide_up(task.extents[axis], task.panel[axis]));
  }
  return work;
}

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

  const double start_ns = weights.launch + (work.busy_share > 0.5 ? weights.late_launch : 0) +
                          (work.clustered ? weights.cluster_launch : 0);
  const double finish_ns = work.partial_tiles > 0 ? weights.finish_launch : 0;
  const double repack_ns =
      work.repacked_bytes > 0
          ? weights.launch + 2e9 * work.repacked_bytes / (weights.memory_share * work.memory_bytes_per_second)
          : 0;
  return 1e-9 * work.launches * (repack_ns + start_ns + steady_ns + exposed_ns + stores.last_ns + finish_ns);
}

}  // namespace tilemul::cuda
