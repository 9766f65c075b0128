// A slab is 128 bytes of the right operand deep.
#include "cuda/sm90/host/workload.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "cuda/common/host/epilogue_task.hpp"
#include "cuda/common/host/panel.hpp"
#include "cuda/common/host/partition.hpp"
#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using device::sm90::Constants;
using device::sm90::Feed;
using device::sm90::slab_depth_bytes;

// The extents of one batch, or of a typical group.
struct Typical {
  double batches;
  double m;
  double n;
  double k;

  explicit Typical(const Task& task)
      : batches(static_cast<double>(task.panel[outer_batch_axis] * task.panel[inner_batch_axis])),
        m(static_cast<double>(task.panel[m_axis])),
        n(static_cast<double>(task.panel[n_axis])),
        k(static_cast<double>(task.k)) {
    if (task.has_ragged_k()) k /= static_cast<double>(task.extents[inner_batch_axis]);
    if (!task.has_strips()) return;
    const double live_share = likely_strips(task, task.extents[task.ragged_axis()]);
    batches *= live_share;
    (task.ragged_axis() == m_axis ? m : n) = mean_group_length(task) / live_share;
  }

  [[nodiscard]] double bytes_of(const Input& input) const {
    const double bits = input.is_decoded() ? input.decoding.bits() : 8 * device::size_of(input.element);
    const double sparse_bits = bits / 2 + (bits == 32 ? 2 : 1);
    return (input.axis == m_axis ? m : n) * input.halves * k * (input.positions ? sparse_bits : bits) / 8;
  }
};

// For each wgmma, as the disassembly shows.
double decoding_instructions(const device::Decoding& decoding) {
  if (decoding.is_to_eight_bits()) return decoding.code == DType::float4_e2m1fn ? 36 : 26;
  if (decoding.mn_major) {
    // Each pair takes two more multiplies, and there are more scales to read.
    device::Decoding k_major = decoding;
    k_major.mn_major = false;
    return decoding_instructions(k_major) + 10;
  }
  if (tilemul::is_float8(decoding.code)) return 29;
  if (decoding.code == DType::normal_float4) return 17;
  if (decoding.code == DType::float4_e2m1fn) return 19;
  return decoding.has_zeros || decoding.result == DType::float16 ? 15 : 11;
}

void count_requests(const Task& task, const KernelConfig& config, const Input& input,
                    const device::sm90::SmemOperand& operand, double lines, SlabWork& slab) {
  (operand.gathered ? slab.lines_gathered : slab.lines_issued) += lines;
  if (operand.slice_lines * operand.line_bytes < operand.box_bytes)
    slab.lines_multicast +=
        lines * (1 - 1 / static_cast<double>(readers_of(input, task, config, task.panel)));
  const std::int64_t pitch = operand.mn_major ? input.array.k_stride : input.array.strides[input.axis];
  if (!input.is_prepared() && pitch * device::size_of(input.array.element) % operand.line_bytes != 0)
    slab.lines_straddling += lines;
}

void count_loads(const Task& task, const KernelConfig& config, const Constants& kernel, SlabWork& slab) {
  for (int index = 0; index < kernel.operand_count; ++index) {
    const device::sm90::SmemOperand& operand = kernel.operands[index];
    const std::size_t axis = operand.follows_columns != kernel.swapped ? n_axis : m_axis;
    const int extent = operand.boxes * operand.box_extent;
    // Lines beyond an edge are not loaded, nor gathered ones beyond a group's end.
    const double inside = operand.gathered && !operand.mn_major
                              ? mean_group_length(task) / likely_strips(task, extent)
                              : static_cast<double>(task.panel[axis]);
    const double boxes =
        operand.layers * slab.steps * operand.boxes / (operand.in_ring ? kernel.position_ring.steps : 1);
    const double filled_boxes = boxes * (operand.mn_major ? 1 : std::min(inside / extent, 1.0));
    slab.lines_written += filled_boxes * operand.box_bytes / slab_depth_bytes;
    count_requests(task, config, axis == n_axis ? task.b : task.a, operand,
                   filled_boxes * operand.slice_lines, slab);
    if (!operand.gathered) slab.boxes += boxes;
  }
  slab.has_scales = kernel.left_scales.slots + kernel.right_scales.slots > 0;
}

void count_promotion(const Constants& kernel, SlabWork& slab) {
  const double batches = slab.mmas / kernel.batch_mmas;
  slab.promotes = true;
  if (kernel.right_scales.run == 1) {
    // Four accumulators take nine instructions, or seven if their two rows share a scale.
    slab.column_scaled_accums =
        batches * kernel.mma_columns / 2 * (kernel.left_scales.run % 16 == 0 ? 7.0 / 9 : 1);
  } else {
    slab.scale_runs = batches * kernel.right_scales.entries;
  }
  const int batches_between_waits = kernel.scratch_sets > 1 ? kernel.run_steps * kernel.step_batches() : 1;
  slab.waits = batches / batches_between_waits / slab.consumers;
}

// Of a tile's columns, those that its wgmmas cover.
double column_share(const Task& task, const Constants& kernel) {
  if (kernel.column_step == 0) return 1;
  return std::min(likely_strips(task, kernel.column_step) * kernel.column_step /
                      (likely_strips(task, kernel.mma_columns) * kernel.mma_columns),
                  1.0);
}

double idle_share(const Task& task, const KernelConfig& config, const Constants& kernel) {
  if (kernel.scheduling.ragged != device::Ragged::rows || config.cluster_m * config.k_partitions() > 1)
    return 0;
  const int consumers = kernel.tile_consumers();
  const int rows = kernel.tiling().tile_m;
  return 1 - likely_strips(task, rows / consumers) / consumers / likely_strips(task, rows);
}

SlabWork count_slab(const Task& task, const KernelConfig& config, const Constants& kernel) {
  SlabWork slab;
  slab.steps = static_cast<double>(slab_depth_bytes) / (task.bytes_of_k(config.tile_k));
  const double blocks = divide_up(kernel.tiling().tile_m * kernel.row_halves(), device::sm90::mma_rows);
  slab.idle_share = idle_share(task, config, kernel);
  const double depth_mmas = kernel.step_mmas * kernel.k_slices * slab.steps;
  slab.consumers = kernel.pingpong ? 1 : kernel.consumers;
  slab.mmas = blocks * depth_mmas;
  // A wgmma takes a cycle for every two columns.
  const double columns = kernel.mma_columns * column_share(task, kernel);
  slab.tensor_cycles = slab.mmas * columns / 2;
  const double left_mma_bytes =
      kernel.left.mn_major ? 1.0 * kernel.left.row_bytes / kernel.left.layer_mmas : kernel.left.mma_bytes;
  slab.lines_read = slab.mmas * device::sm90::mma_rows * left_mma_bytes / slab_depth_bytes + blocks * columns;
  count_loads(task, config, kernel, slab);
  if (kernel.scratch_sets > 0) {
    count_promotion(kernel, slab);
  } else if (kernel.feed != Feed::shared) {
    slab.waits = depth_mmas / kernel.batch_mmas / kernel.k_slices * kernel.block_turns;
  }
  if (kernel.feed == Feed::decoded) {
    // However few rows the loaders gather, they take about so many from the same warp schedulers.
    constexpr double gathering_instructions = 40;
    slab.decoding_instructions =
        slab.mmas * decoding_instructions(kernel.decoding) + (kernel.gathers() ? gathering_instructions : 0);
  }
  return slab;
}

TileWork count_tile(const Task& task, const KernelConfig& config, const Constants& kernel) {
  return {.values = kernel.tiling().tile_m * column_share(task, kernel) * kernel.tiling().tile_n,
          .activations = epilogue_effort(task, kernel),
          .reduced_values = (config.k_partitions() - 1.0) * config.tile_m * config.tile_n,
          .buffer_waits =
              1.0 * (kernel.store.tile_boxes - kernel.store.buffers) / std::max(kernel.store.buffers, 1),
          .late_source_share = std::max(kernel.source.steps + 1.0 - kernel.stages, 0.0) / kernel.stages,
          .ring_bytes = kernel.source.has_ring
                            ? 1.0 * kernel.source.subtile_bytes / (kernel.store.rows * kernel.store.columns)
                            : 0,
          .has_one_consumer = kernel.tile_consumers() == 1};
}

// Each wave reads the operands of the patch that it covers. L2 keeps what the next wave of the raster group
// needs, if that group is small enough.
double operand_bytes_from_memory(const Task& task, const KernelConfig& config,
                                 const WorkPartition& partition) {
  const device::TileOrder& order = partition.work.order;
  const double a_bytes = Typical(task).bytes_of(task.a);
  const double b_bytes = Typical(task).bytes_of(task.b);
  const bool rasters_m = order.rasters_rows != config.swapped;
  const double raster_bytes = rasters_m ? a_bytes : b_bytes;
  const double raster_groups = order.last_raster_group + 1;
  const double waves_per_raster_group =
      std::max(1.0, static_cast<double>(order.raster_tiles.value()) / resident_clusters(task, config));
  const double kept =
      std::min(1.0, 0.3 * static_cast<double>(task.hardware.l2_bytes) * raster_groups / raster_bytes);
  return raster_bytes * (kept + (1 - kept) * waves_per_raster_group) +
         (rasters_m ? b_bytes : a_bytes) * raster_groups;
}

Traffic count_traffic(const Task& task, const KernelConfig& config, const WorkPartition& partition) {
  const Typical typical(task);
  const double weight_readers =
      task.is_ragged(m_axis)
          ? likely_strips(task, partition.strip_length) / likely_strips(task, task.extents[m_axis])
          : static_cast<double>(readers_of(task.b, task, config, task.panel));
  return {
      .least_operands = typical.batches * (typical.bytes_of(task.a) + typical.bytes_of(task.b)),
      .operands = typical.batches * operand_bytes_from_memory(task, config, partition),
      // Each further reader is as likely to sit by one half of L2 as by the other.
      .reread_weights = typical.batches * typical.bytes_of(task.b) * (1 - std::exp2(1 - weight_readers)),
      .results = typical.batches * typical.m * typical.n * (result_bytes(task) + matrix_input_bytes(task)),
      .partial_sums = static_cast<double>(partition.partial_bytes),
      .repacked = static_cast<double>(repacked_bytes(task, task.panel))};
}

void count_waves(const Task& task, const KernelConfig& config, const WorkPartition& partition,
                 Workload& work) {
  const device::WorkPlan& plan = partition.work;
  const auto clusters = static_cast<device::uint32>(std::max(partition.clusters, 1));
  const double tile_slabs =
      divide_up(plan.tile_steps, static_cast<device::uint32>(config.cluster_k)) / work.slab.steps;
  const double part_slabs = plan.part_steps / work.slab.steps;
  const double share_waves = divide_up(plan.shares, clusters);
  work.whole_tiles = divide_up(plan.whole_tiles, clusters);
  work.last_wave_fill = ((plan.whole_tiles + plan.shares - 1) % clusters + 1.0) / clusters;
  // Where the router decides how many tiles there are, the last wave is half full on average.
  if (task.grouping && task.extents[inner_batch_axis] > 1 && plan.whole_tiles > 2 * clusters) {
    work.whole_tiles = 1.0 * plan.whole_tiles / clusters + 0.5;
    work.last_wave_fill = 0.5;
  }
  work.is_split = plan.shares > 0;
  work.slabs = work.whole_tiles * tile_slabs + share_waves * part_slabs;
  work.last_wave_slabs = plan.shares > 0 ? part_slabs : tile_slabs;
  work.all_slabs = (static_cast<double>(plan.whole_tiles) + plan.shared_tiles) * plan.tile_steps /
                   work.slab.steps * config.multicast_blocks();
  if (plan.tail_shares > 0) {
    const double tail_slabs = plan.tile_steps % plan.part_steps / work.slab.steps;
    work.traffic.tails = tail_slabs * plan.shared_tiles * config.multicast_blocks() * work.slab.lines_issued *
                         slab_depth_bytes;
  }
  work.busy_share = clusters * config.cluster_blocks() / work.board.sm_count;
}

}  // namespace

Workload workload_of(const Task& task, const KernelConfig& config, const KernelTraits& traits) {
  const Constants& kernel = traits.constants;
  const WorkPartition partition = partition_work(task, config, task.panel);
  Workload work{.board = board_of(task.hardware),
                .slab = count_slab(task, config, kernel),
                .tile = count_tile(task, config, kernel),
                .traffic = count_traffic(task, config, partition)};
  count_waves(task, config, partition, work);
  // One stage is being read, and so is not on its way.
  work.slabs_in_flight = (kernel.stages - 1) / work.slab.steps;
  work.pingpong = kernel.pingpong;
  work.has_cluster_split_k = config.cluster_k > 1;
  work.has_strips = task.has_strips();
  work.multicasts = config.multicast_blocks() > 1;

  // In a cycle, an SM's tensor cores take one result 4096 bytes along K, or twice as far if it is sparse.
  const Typical typical(task);
  const double results = typical.batches * typical.m * typical.n * task.b.halves;
  work.least_tensor_cycles = results * typical.k * task.input_bits() / 8 /
                             (kernel.feed == Feed::sparse ? 8192 : 4096) / work.board.sm_count;
  work.launches = static_cast<double>(panel_count(task));
  return work;
}

}  // namespace tilemul::cuda::sm90
