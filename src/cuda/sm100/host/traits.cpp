// Derives the kernel's constants, one resource at a time. Each step returns why it refuses, or nothing.
#include "cuda/sm100/host/traits.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "cuda/common/host/partition.hpp"
#include "cuda/sm100/device/interface.cuh"
#include "cuda/sm90/host/epilogue.hpp"

namespace tilemul::cuda::sm100 {
namespace {

using namespace device::sm100;  // NOLINT(google-build-using-namespace): this file fills in its structs.
using device::sm90::slab_depth_bytes;
using device::sm90::StagedScales;
using Reason = std::string_view;

bool is_gathered(const Input& input) { return input.gathers_rows && !input.is_prepared(); }

Reason check_tile(const Task& task, const KernelConfig& config) {
  if (config.tile_m != tensor_memory_lanes * (config.swapped ? task.b.halves : 1))
    return "a tile has 128 rows, or 256 if it is swapped under a gated activation";
  if (config.tile_n % (16 * config.cluster_m) != 0 || config.tile_n > 256)
    return "a tile has up to 256 columns, in steps of 16, or of 32 in a pair";
  const int depth_bytes = task.bytes_of_k(config.tile_k);
  if (depth_bytes % slab_depth_bytes != 0 || depth_bytes > 4 * slab_depth_bytes)
    return "a stage is a multiple of 128 bytes deep, up to 512";
  if (is_block_scaled(task) && depth_bytes != slab_depth_bytes)
    return "where the tensor cores apply block scales, a stage is 128 bytes deep";
  return {};
}

Reason check_sharing(const Task& task, const KernelConfig& config) {
  if (config.cluster_m > 2 || config.cluster_n > 1) return "the only cluster is a pair, 2x1";
  if (config.k_partitions() > 1) return "this family has no join";
  if (config.blocks_per_sm > 1) return "a block of this family has its SM to itself";
  if (config.cluster_m == 1) return {};
  if (task.sms < 2) return "the cluster needs more SMs than max_sms allows";
  // Only TMA can tell the first block that the second one's stage is ready.
  const bool threads_touch_stage = is_gathered(task.a) || is_gathered(task.b) || task.has_ragged_k() ||
                                   task.promotion_depth > 0 || is_block_scaled(task);
  return threads_touch_stage ? "a pair takes no gathered rows, no ragged K and no scales that change along K"
                             : Reason{};
}

// They lie in the stage, with an entry for every line and for every block that an instruction can scale.
void add_scale_atoms(const KernelConfig& config, Constants& kernel) {
  int offset_bytes = kernel.stage_bytes;
  for (StagedScales* scales : {&kernel.left_scales, &kernel.right_scales}) {
    scales->slot_depth = scales->element == DType::float8_e4m3fn ? 16 : 32;
    scales->slots = config.tile_k / scales->slot_depth;
    scales->entries = scales == &kernel.left_scales ? config.tile_m : config.tile_n;
    scales->run = 1;
    scales->offset_bytes = offset_bytes;
    scales->bytes = atoms_of(*scales) * atom_bytes;
    offset_bytes += scales->bytes;
  }
  kernel.stage_bytes = round_up(offset_bytes, device::sm90::swizzle_lines * slab_depth_bytes);
  kernel.scale_buffers = {};
}

Reason choose_batches(const Task& task, Constants& kernel) {
  kernel.batch_mmas = kernel.tcgen05.promotes ? task.promotion_depth / kernel.mma_depth : kernel.step_mmas;
  return kernel.step_mmas % kernel.batch_mmas != 0
             ? "a stage does not divide into the batches that are promoted together"
             : Reason{};
}

Reason lay_out_tensor_memory(Constants& kernel) {
  const int spare_columns = tensor_memory_columns - kernel.stages * stage_atoms(kernel) * atom_columns;
  kernel.tcgen05.accumulators = std::min(spare_columns / accumulator_columns(kernel),
                                         kernel.tcgen05.promotes ? device::sm90::max_accumulators : 2);
  return kernel.tcgen05.accumulators < 1 ? "the sums and the scales do not fit in tensor memory" : Reason{};
}

// The figures here and in the next were found by compiling: the tests fail if a kernel spills.
int loader_registers(Constants kernel) {
  if (!kernel.tcgen05.is_block_scaled) return sm90::producer_registers(kernel);
  // A loader holds a word, and not a register for each slot.
  const int words = stage_atoms(kernel) * device::unit_bytes / 4;
  kernel.left_scales.slots = kernel.right_scales.slots = 0;
  return sm90::producer_registers(kernel) + round_up(words + 16, 8);
}

Reason share_registers(const Task& task, KernelTraits& traits) {
  // A quarter of an SM has 512 registers for each lane, and holds one warp of every warpgroup.
  constexpr int lane_registers = 512;
  Constants& kernel = traits.constants;
  const int warpgroups = kernel.consumers + (kernel.has_loaders ? 2 : 1);
  const int at_launch = lane_registers / warpgroups / 8 * 8;
  kernel.producer_registers = std::max(loader_registers(kernel), issuer_registers);
  if (kernel.producer_registers > at_launch) return "a stage has too many scales for the loaders' registers";
  const int others = kernel.producer_registers + (kernel.has_loaders ? issuer_registers : 0);
  kernel.consumer_registers = (at_launch * warpgroups - others) / kernel.consumers / 8 * 8;

  const int promoting = kernel.tcgen05.promotes ? 72 + sm90::prefetch_registers(kernel) : 0;
  const int needed = kernel.row_blocks * kernel.mma_columns / 2 +
                     std::max(sm90::epilogue_registers(task, kernel) + 8, promoting);
  if (needed > kernel.consumer_registers)
    return "the sums and the epilogue need more registers than a thread has";
  traits.threads = warpgroups * device::warpgroup_threads;
  return {};
}

}  // namespace

bool is_block_scaled(const Task& task) {
  const auto suits = [](const Input& input) {
    return is_float8(input.element) && input.depth_scale &&
           input.depth_scale->array.element == DType::float8_e8m0fnu;
  };
  return task.input_bits() == 4 || (suits(task.a) && suits(task.b));
}

Reason check_task(const Task& task) {
  const Architecture& architecture = task.hardware.architecture();
  if (std::ranges::count(architecture.families, &family) == 0)
    return "this family needs a B200, a B300 or a Thor";
  if (task.is_true_float32 || task.epilogue.sum == DType::float64)
    return "this family takes float32 only with tf32=True, and float64 not at all";
  if (task.a.must_be_left() || task.b.must_be_left())
    return "this family decodes no weights, and takes no sparse operand";
  if (task.input_element() == DType::int8 && architecture.lacks_tcgen05_int8)
    return "this GPU multiplies int8 only through mma.sync";
  return {};
}

KernelTraits traits_of(const Task& task, const KernelConfig& config) {
  Reason reason = check_task(task);
  if (reason.empty()) reason = check_sharing(task, config);
  if (reason.empty()) reason = check_tile(task, config);
  if (reason.empty()) reason = check_scheduling(task, config);
  if (!reason.empty()) return {.refusal = reason};

  KernelTraits traits;
  Constants& kernel = traits.constants;
  kernel.scheduling = scheduling_of(task, config);
  kernel.mma_columns = config.tile_n;
  kernel.swapped = config.swapped;
  kernel.epilogue = sm90::with_access_patterns(task, config.swapped);
  kernel.consumers = tensor_memory_lanes / device::sm90::mma_rows;
  kernel.k_slices = 1;
  kernel.row_blocks = kernel.row_halves();
  kernel.block_lines = kernel.row_blocks > 1 ? tensor_memory_lanes : device::sm90::mma_rows;
  kernel.tcgen05.blocks = config.cluster_m;
  kernel.tcgen05.promotes = task.promotion_depth > 0;
  kernel.tcgen05.is_block_scaled = is_block_scaled(task);

  reason = sm90::lay_out_stage(task, config, traits);
  if (reason.empty() && kernel.tcgen05.is_block_scaled) add_scale_atoms(config, kernel);
  if (reason.empty()) reason = choose_batches(task, kernel);
  if (reason.empty()) reason = sm90::lay_out_epilogue(task, config, kernel);
  if (reason.empty()) reason = sm90::lay_out_shared_memory(task, config, traits);
  if (reason.empty()) reason = lay_out_tensor_memory(kernel);
  if (reason.empty()) reason = share_registers(task, traits);
  if (reason.empty()) reason = check_partials(task, config);
  return reason.empty() ? traits : KernelTraits{.refusal = reason};
}

}  // namespace tilemul::cuda::sm100
