// Derives the Hopper kernel's constants, one resource at a time. Each step returns why it refuses, or
// nothing.
#include "cuda/sm90/host/traits.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "cuda/common/host/partition.hpp"
#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm90 {
namespace {

using namespace device::sm90;  // NOLINT(google-build-using-namespace): this file fills in that namespace's
                               // structs.
using device::AccessPattern;
using Reason = std::string_view;

constexpr int most_ring_buffers = 4;

Reason check_tile(const Task& task, const KernelConfig& config) {
  const Input& left = config.swapped ? task.b : task.a;
  const int depth_bytes = task.bytes_of_k(config.tile_k);
  const bool is_short = config.tile_m == 8 || (config.tile_m < mma_rows && config.tile_m % 16 == 0);
  if (!is_short && (config.tile_m % mma_rows != 0 || config.tile_m > 256)) {
    return "a tile has 8, 16, 32, 48, 64, 128, 192 or 256 rows";
  }
  if (config.tile_n % (8 * (config.swapped ? 1 : task.b.halves)) != 0 || config.tile_n > 256) {
    return "a tile has up to 256 columns, in steps of 8, or of 16 under a gated activation";
  }
  if (task.input_element() == DType::int8 && config.tile_n > 32 && config.tile_n % 16 != 0) {
    return "beyond 32 columns, int8 tiles come in steps of 16";
  }
  if (depth_bytes % slab_depth_bytes != 0 || depth_bytes > 16 * slab_depth_bytes) {
    return "a stage is a multiple of 128 bytes deep, up to 2048";
  }
  if (is_short && (left.must_be_left() || config.k_partitions() > 1))
    return "this kind of tile has at least 64 rows";
  if (left.halves > 1 && config.tile_m % (2 * mma_rows) != 0)
    return "a swapped tile has 128 or 256 rows under a gated activation";
  return {};
}

Reason check_sharing(const Task& task, const KernelConfig& config) {
  if (config.multicast_blocks() != 1 && config.multicast_blocks() != 2 && config.multicast_blocks() != 4) {
    return "a cluster has 1, 2 or 4 blocks";
  }
  if (config.blocks_per_sm > 1) return "a block of this family has its SM to itself";
  if (config.cluster_k > 8) return "at most 8 blocks join";
  if (config.cluster_blocks() > task.sms) return "the cluster needs more SMs than max_sms allows";
  if (config.k_partitions() == 1) return {};

  if (config.splits_k() || config.schedule == pingpong || task.has_ragged_k() ||
      (config.cluster_k > 1 && config.multicast_blocks() > 1)) {
    return "a join goes with no split, ping-pong or ragged K, and one of blocks with no multicast";
  }
  if (task.bytes_of_k(config.tile_k) / slab_depth_bytes % config.k_slices != 0)
    return "each consumer of a join takes a multiple of 128 bytes of a stage";
  const std::int64_t steps = divide_up(task.k, config.tile_k);
  return steps < config.cluster_k || steps > (1 << 24)
             ? "K is too short, or too long, for that many blocks to join"
             : Reason{};
}

Reason assign_roles(const KernelConfig& config, Constants& kernel) {
  const int blocks = divide_up(config.tile_m, mma_rows);
  const int sharers = config.schedule == pingpong ? 1 : blocks == 4 ? 2 : blocks / kernel.row_halves();
  kernel.pingpong = config.schedule == pingpong;
  kernel.k_slices = config.k_slices;
  kernel.consumers = kernel.pingpong ? 2 : sharers * config.k_slices;
  kernel.row_blocks = blocks / sharers;
  kernel.block_lines = kernel.row_halves() > 1 ? kernel.tiling().tile_m : mma_rows;
  return kernel.consumers > 4 ? "a block has at most 4 consumers" : Reason{};
}

// A small tile ends too soon to hide the atomic, and ping-pong kernels were measured to gain nothing.
bool is_dynamically_scheduled(const KernelConfig& config, const Constants& kernel) {
  constexpr int least_values = 128 * 96;
  return device::has_strips(kernel.scheduling.ragged) && !kernel.overlaps_epilogue() &&
         config.tile_m * config.tile_n >= least_values;
}

// A group's last tile is seldom full. Where the weights are decoded, a wgmma's time adds to the decoding's,
// so its spare columns are never free. Each further width takes the compiler longer.
int column_step_of(const Task& task, const Constants& kernel) {
  constexpr int most_widths = 6;
  if (kernel.feed != Feed::decoded || task.promotion_depth > 0 ||
      kernel.scheduling.ragged != device::Ragged::columns || kernel.mma_columns <= 16)
    return 0;
  return round_up(divide_up(kernel.mma_columns, most_widths), 16);
}

// Lays out all but the stages, their scales and the epilogue's buffers, from `offset_bytes` on, and returns
// where it ends.
int lay_out_rest(const KernelConfig& config, int stages, int offset_bytes, Constants& kernel) {
  // It is never first, so an offset of 0 can mean that there is none. FP4 was measured to gain nothing by it.
  if (kernel.decoding.code == DType::normal_float4) {
    kernel.decoding.table_offset_bytes = offset_bytes;
    offset_bytes += device::pair_table_bytes;
  }
  kernel.reduction_offset_bytes = offset_bytes;
  offset_bytes += (config.k_partitions() - 1) * config.tile_m * config.tile_n * 4;
  for (int vector = 0; vector < first_input_vector + kernel.epilogue.input_count; ++vector) {
    const device::EpilogueInput input = vector_of(kernel.epilogue, vector);
    if (input.access != AccessPattern::per_column) continue;
    kernel.staged_offsets_bytes[vector] = offset_bytes;
    offset_bytes += kernel.row_consumers() * input.halves() * kernel.tiling().tile_n * 4;
  }
  if (kernel.source.has_ring) {
    kernel.source.barriers_offset_bytes = offset_bytes;
    offset_bytes += kernel.consumers * most_ring_buffers * barrier_bytes;
  }
  if (kernel.has_issuer()) {
    kernel.tcgen05.barriers_offset_bytes = offset_bytes;
    offset_bytes += 2 * max_accumulators * barrier_bytes + device::unit_bytes;
  }
  // A role lags the tile scheduler by at most one phase of the pipeline and three tiles.
  kernel.scheduler_stages = is_dynamically_scheduled(config, kernel) ? 2 * stages + 2 : 0;
  kernel.scheduler_offset_bytes = offset_bytes;
  kernel.barriers_offset_bytes = offset_bytes + kernel.scheduler_stages * device::unit_bytes;
  return kernel.barriers_offset_bytes +
         (first_scheduler_barrier(stages) + kernel.scheduler_stages) * barrier_bytes;
}

KernelTraits derive(const Task& task, const KernelConfig& config, int position_steps) {
  KernelTraits traits;
  Constants& kernel = traits.constants;
  kernel.scheduling = scheduling_of(task, config);
  kernel.mma_columns = config.tile_n;
  kernel.position_ring.steps = position_steps;
  kernel.swapped = config.swapped;
  kernel.is_list = task.is_in_list;
  kernel.epilogue = with_access_patterns(task, config.swapped);

  Reason reason = assign_roles(config, kernel);
  if (reason.empty()) reason = lay_out_stage(task, config, traits);
  kernel.column_step = column_step_of(task, kernel);
  if (reason.empty()) reason = lay_out_epilogue(task, config, kernel);
  if (reason.empty()) reason = lay_out_shared_memory(task, config, traits);
  if (reason.empty()) send_sources_through_pipeline(task, config, kernel);
  if (reason.empty()) reason = assign_registers(task, traits);
  if (reason.empty()) reason = check_partials(task, config);
  return reason.empty() ? traits : KernelTraits{.refusal = reason};
}

}  // namespace

// Stages come first. What they leave becomes store buffers, which spare a consumer from waiting on its
// stores.
Reason lay_out_shared_memory(const Task& task, const KernelConfig& config, KernelTraits& traits) {
  constexpr int most_stages = 16;
  Constants& kernel = traits.constants;
  StoreConstants& store = kernel.store;
  const int scale_bytes = kernel.scale_buffers.phases * kernel.scale_buffers.place_bytes;
  const int stage_bytes = kernel.stage_bytes + scale_bytes;
  const int buffer_set_bytes = kernel.row_consumers() * store.buffer_bytes;
  // wgmma reads 64 rows, even of a shorter box.
  const SmemOperand& left = kernel.operands[0];
  const int overread_bytes =
      (left.layers - 1) * left.layer_bytes + mma_rows * kernel.left.row_bytes - kernel.stage_bytes;
  SourceConstants& source = kernel.source;
  const int ring_set_bytes = source.has_ring ? kernel.consumers * source.subtile_bytes : 0;
  const int position_bytes = 2 * kernel.position_ring.buffer_bytes;
  const auto free_bytes = [&](int stages) {
    return task.hardware.shared_bytes_per_block - position_bytes - source.stage_subtiles * ring_set_bytes -
           lay_out_rest(config, stages, 0, kernel);
  };

  // A ring of one buffer would wait for memory at every subtile, so a second is worth a stage.
  if (source.has_ring)
    source.stage_subtiles = std::min(config.stages > 0 ? 1 : 2, kernel.consumer_subtiles());
  const int possible =
      std::min((free_bytes(most_stages) - std::max(buffer_set_bytes, overread_bytes)) / stage_bytes,
               position_bytes > 0 ? std::min(kernel.position_ring.steps + 1, most_stages) : most_stages);
  kernel.stages = config.stages > 0 ? config.stages : possible;
  if (kernel.stages > possible || possible < 2) return "the stages do not fit in shared memory";
  if (kernel.stages < 2) return "the pipeline needs at least 2 stages";

  if (source.has_ring) {
    const int spare_bytes = free_bytes(kernel.stages) - kernel.stages * stage_bytes - 2 * buffer_set_bytes;
    source.stage_subtiles = std::min({source.stage_subtiles + std::max(spare_bytes, 0) / ring_set_bytes,
                                      most_ring_buffers, kernel.consumer_subtiles()});
    source.offset_bytes = kernel.stages * kernel.stage_bytes + position_bytes;
  }
  store.offset_bytes =
      kernel.stages * kernel.stage_bytes + position_bytes + source.stage_subtiles * ring_set_bytes;
  if (store.tile_boxes > 0) {
    store.buffers = std::min((free_bytes(kernel.stages) - kernel.stages * stage_bytes) / buffer_set_bytes,
                             store.tile_boxes);
  }
  const int rest_offset_bytes =
      store.offset_bytes + std::max(store.buffers * buffer_set_bytes, overread_bytes);
  kernel.scale_buffers.offset_bytes = lay_out_rest(config, kernel.stages, rest_offset_bytes, kernel);
  traits.shared_bytes = kernel.scale_buffers.offset_bytes + kernel.stages * scale_bytes;
  return {};
}

KernelTraits traits_of(const Task& task, const KernelConfig& config) {
  if (!suits_wgmma(task))
    return {
        .refusal =
            "this family needs a Hopper GPU, and takes float32 only with tf32=True and float64 not at all"};
  Reason reason = check_tile(task, config);
  if (reason.empty()) reason = check_scheduling(task, config);
  if (reason.empty()) reason = check_sharing(task, config);
  if (!reason.empty()) return {.refusal = reason};

  const KernelTraits plain = derive(task, config, 0);
  // A ping-pong kernel would lose its overlap where the producer waits for the ring between tiles.
  if (!plain.refusal.empty() || plain.constants.feed != Feed::sparse || plain.constants.pingpong ||
      task.has_ragged_k())
    return plain;
  // A ring never costs a stage, and only the smallest may cost a store buffer.
  KernelTraits best = plain;
  for (const int steps : {2, 4, 8}) {
    const KernelTraits traits = derive(task, config, steps);
    if (traits.refusal.empty() && traits.constants.stages >= plain.constants.stages &&
        (best.constants.position_ring.steps == 0 ||
         traits.constants.store.buffers >= best.constants.store.buffers))
      best = traits;
  }
  return best;
}

}  // namespace tilemul::cuda::sm90
